"""Holds the fake kernels against a recording. No real kernel runs, so the device need not be present."""

from __future__ import annotations

from fakekernels import compat, target
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import NotRun
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.check.storage.recording import Reader
from fakekernels.check.verdicts.decide import verdict_on
from fakekernels.schemas import qualified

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


def replay(reader: Reader, *, dynamic: bool = False) -> Tally:
    """The rules model the libraries and the torch release that made the recording."""
    tally = Tally()
    with target.assume(reader.build.as_target()), quietly():
        for line, call, real in reader:
            if not compat.has_any_kernel(qualified(call.op)):
                reader.skip(f"this torch has no {call.op}")  # The reader bounds how many such names are kept.
                continue
            case = Case(call, (NO_VALUES,) * len(call.tensors), f"{reader.path}:{line}", "recorded", is_observed=True)
            is_too_large = call.op.startswith(_SPLITS) and _piece_count(call) > _MOST_PIECES
            try:
                verdict = verdict_on(case, _TOO_MANY_PIECES if is_too_large else RealRun(real), dynamic=dynamic)
            except (RuntimeError, TypeError, ValueError) as error:
                cause = f"no tensor can have this metadata: {Outcome.of_error(error)}"
                raise DamagedFile(reader.path, line, cause) from None
            tally.enter(case, verdict, real, dynamic)
    for reason, count in reader.skipped.items():
        tally.count(NotRun(reason), times=count)
    return tally
