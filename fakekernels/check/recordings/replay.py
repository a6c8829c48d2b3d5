"""Holds the fake kernels against a recording. No real kernel runs, so the device need not be present."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from fakekernels import compat, target
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Difference, Kind, Mismatch, NotRun, Verdict
from fakekernels.check.runners.isolation import PATIENCE, isolated, shielding_fake
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.runners.registered import is_its_own_fake
from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.check.storage.recording import Reader, Record
from fakekernels.check.verdicts.decide import verdict_on
from fakekernels.errors import UsageError
from fakekernels.schemas import is_custom, qualified

_BATCH = 200
_ABSENT = "this torch has no "
_OWN_FAKE = NotRun("its only fake is its real kernel, which a replay does not run")
_MOST_HANGS = 3
# Each piece of a split costs memory, even as a fake; no line has room for more outputs than this.
_MOST_PIECES = lines.MAX_LINE_BYTES // 16
_SPLITS = tuple(f"aten.{name}." for name in ("split", "split_copy", "unsafe_split", "unbind", "unbind_copy"))
_TOO_MANY_PIECES = NotRun(f"a split into more than {_MOST_PIECES} pieces")


def _piece_count(call: Call) -> int:
    names = (each.name for each in compat.schema_of(call.overload).arguments)
    given = dict(zip(names, call.args, strict=False)) | call.kwargs
    try:
        return int(given["self"].sizes[given.get("dim", 0)] // max(given.get("split_size", 1), 1))
    except (AttributeError, IndexError, KeyError, TypeError):
        return 0  # The fake will refuse these arguments.


def replay(reader: Reader, *, dynamic: bool = False, jobs: int = 1) -> Tally:
    """The rules model the libraries and the torch release that made the recording."""
    tally, hangs = Tally(), 0
    with target.assume(reader.build.as_target()), quietly():
        work = functools.partial(_replay_batch, reader.path, dynamic)
        for part, damage in isolated(work, _batches(reader), "cpu", jobs, PATIENCE * (4 if dynamic else 1)):
            tally.merge(part)
            hangs += len(part.mishaps)
            if damage:
                raise DamagedFile(reader.path, *damage)
            if hangs >= _MOST_HANGS:
                raise UsageError(f"gave up on {reader.path}: {'; '.join(tally.mishaps)}")
    for reason, count in reader.skipped.items():
        tally.count(NotRun(reason), times=count)
    absent = [each.removeprefix(_ABSENT) for each in reader.skipped if each.startswith(_ABSENT)]
    tally.unmet += [f"No call of {op} was checked: --import loads its library" for op in absent if is_custom(op)]
    return tally


def _batches(reader: Reader) -> Iterator[list[Record]]:
    def is_known(record: Record) -> bool:
        if not (is_known := compat.has_any_kernel(qualified(record.call.op))):
            reader.skip(_ABSENT + record.call.op)  # The reader bounds how many such names are kept.
        return is_known

    records = filter(is_known, reader)
    return iter(lambda: list(itertools.islice(records, _BATCH)), [])


def _verdict(case: Case, real: RealRun | NotRun, dynamic: bool) -> Verdict:
    if isinstance(real, NotRun):
        return real
    with shielding_fake(case.call):
        return verdict_on(case, real, dynamic=dynamic)


def _replay_batch(
    path: Any, dynamic: bool, records: list[Record], steps: Steps
) -> tuple[Tally, tuple[int, str] | None]:
    """With the line and cause of any damage."""
    tally = Tally()
    for line, call, real in records:
        case = Case(call, (NO_VALUES,) * len(call.tensors), f"{path}:{line}", "recorded", is_observed=True)
        is_too_large = call.op.startswith(_SPLITS) and _piece_count(call) > _MOST_PIECES
        obstacle = _OWN_FAKE if is_custom(call.op) and is_its_own_fake(call.overload) else None
        judge = functools.partial(
            _verdict, case, _TOO_MANY_PIECES if is_too_large else obstacle or RealRun(real), dynamic
        )
        try:
            verdict = steps.run(judge, real=True)  # So that it is not tried twice: nothing here can spoil memory.
        except StepLost as lost:
            verdict = Mismatch((Difference(Kind.CRASH, "call", str(real), str(lost)),))
            tally.mishaps.append(f"the fake {lost} on line {line}")
        except (RuntimeError, TypeError, ValueError) as error:
            return tally, (line, f"no tensor can have this metadata: {Outcome.of_error(error)}")
        tally.enter(case, verdict, real, dynamic)
        if len(tally.mishaps) >= _MOST_HANGS:
            break
    return tally, None
