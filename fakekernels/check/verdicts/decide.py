"""The one function that gives a call its verdict, whichever driver found the call."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fakekernels import dry_cuda
from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.cases import Case
from fakekernels.check.model.verdict import (
    NO_TENSOR,
    NOT_PLAIN,
    Difference,
    Exempt,
    Kind,
    Match,
    Mismatch,
    NotRun,
    Verdict,
)
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.real import RealRun, is_informative, reads_the_same
from fakekernels.check.verdicts import custom
from fakekernels.check.verdicts.compare import differences
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.check.verdicts.exemptions import Allows, exemption_for
from fakekernels.compat import schema_of
from fakekernels.schemas import is_composite, is_custom

# The exemptions that can excuse a call, by its first difference.
_EXCUSES = {
    Kind.ERROR_TYPE: (Allows.ERROR_TYPE, Allows.ANY_RESULT),
    Kind.TOO_STRICT: (Allows.ANY_RESULT, Allows.TOO_STRICT),
}
MADE_UP = NotRun("host code read a value that no kernel computed")
_DECIDED_BY_VALUES = (Kind.SIZE, Kind.TOO_STRICT, Kind.MUTATION, Kind.NUMBER, Kind.BOUND)


class Ruling(NamedTuple):
    verdict: Verdict
    excused: tuple[Difference, ...] = ()  # What an exemption has spared. It is still a fault where stock lacks it.

    @property
    def differences(self) -> tuple[Difference, ...]:
        return self.verdict.differences if isinstance(self.verdict, Mismatch) else self.excused


def verdict_on(case: Case, real: RealRun | NotRun, *, dynamic: bool = False, steps: Steps | None = None) -> Verdict:
    """Runs the fake kernel, and holds it against `real`. Values are read only if the real outputs are at hand."""
    return ruling_on(case, real, dynamic=dynamic, steps=steps).verdict


def ruling_on(case: Case, real: RealRun | NotRun, *, dynamic: bool = False, steps: Steps | None = None) -> Ruling:
    if isinstance(real, NotRun):
        return Ruling(real)
    if case.is_observed and (obstacle := _obstacle(case.call)):
        return Ruling(obstacle)
    guarded = steps or Steps()
    try:
        fake, found = guarded.run(lambda: _compare(case, real.outcome, dynamic, guarded))
    except StepLost as lost:
        return Ruling(Mismatch((Difference(Kind.CRASH, "call", str(real.outcome), str(lost)),)))
    if dry_cuda.is_active() and (obstacle := _beyond_dry_run(case.call, real, found)):
        return Ruling(obstacle)
    trial = Trial(case, real.outcome, fake, None if real.outputs is None else guarded)
    if is_custom(case.call.op) and not real.outcome.error:
        if breaches := custom.breaches(case.call, real.outcome):
            return Ruling(Mismatch((*breaches, *custom.consequential(trial, found))))
        found = custom.consequential(trial, found) or found
    for allows in (Allows.NO_ANSWER, *(_EXCUSES.get(found[0].kind, [Allows.ANY_RESULT]) if found else ())):
        if exemption := exemption_for(allows, trial):
            return Ruling(Exempt(exemption.name), tuple(found))
    if real.outcome.error or fake.error:
        return Ruling(Mismatch(tuple(found)) if found else Match("both refuse"))
    values, misreads = _read_values(real, fake)
    return Ruling(Mismatch((*found, *misreads), values) if found or misreads else Match(values=values))


def forbidden(case: Case) -> NotRun | None:
    """Asked before the checker gives a call of its own to a real kernel."""
    exemption = exemption_for(Allows.NO_CALL, Trial(case))
    return NotRun(exemption.name) if exemption else None


def _obstacle(call: Call) -> NotRun | None:
    """Why a call from outside the checker cannot be given to a fake kernel."""
    if is_composite(call.overload) and not is_custom(call.op):
        return NotRun("the operator has no kernel of its own in this torch")
    if not call.tensors and not any("Tensor" in str(each.type) for each in schema_of(call.overload).returns):
        return NO_TENSOR  # The fake mode would run the real kernel.
    return NOT_PLAIN if any(meta.layout != torch.strided for meta in call.tensors) else None


def _beyond_dry_run(call: Call, real: RealRun, found: Sequence[Difference]) -> NotRun | None:
    """A made-up value can change whether a call is accepted, and its sizes. It cannot change their layout."""
    if real.is_made_up and (real.outcome.error or any(each.kind in _DECIDED_BY_VALUES for each in found)):
        return MADE_UP
    if found and call.op.startswith("aten._cudnn_rnn.") and all(each.where == "output 3" for each in found):
        return NotRun("cuDNN decides the size of the reserve")
    return None


def fake_outcome(case: Case, real: Outcome, dynamic: bool, steps: Steps) -> Outcome:
    """An earlier kernel may have written over the interpreter's memory. That counts as a crash, and is retried."""
    with case.switches():
        fake = run_fake(case.call, real, dynamic=dynamic, cached=case.cached)
    if fake.error and fake.error.type == SystemError.__name__ and steps.in_worker:
        os.abort()
    return fake


def _compare(case: Case, real: Outcome, dynamic: bool, steps: Steps) -> tuple[Outcome, list[Difference]]:
    for _ in range(2 if case.cached and not dynamic else 1):
        fake = fake_outcome(case, real, dynamic, steps)
        if found := differences(case.call, real, fake):
            break
    if is_custom(case.call.op) and not real.error and not fake.error:
        found += custom.differences(case.call, real, fake)
    return fake, found


def _read_values(real: RealRun, fake: Outcome) -> tuple[str | None, list[Difference]]:
    """The real outputs' memory, through the fake's metadata."""
    if real.outputs is None or dry_cuda.is_active():
        return None, []
    outputs = zip(real.outputs, real.outcome.outputs, fake.outputs, strict=False)
    telling = [(index, *row) for index, row in enumerate(outputs) if is_informative(row[0])]
    misreads = [
        Difference(Kind.VALUES, f"output {index}", str(actual), str(predicted))
        for index, tensor, actual, predicted in telling
        if isinstance(predicted, TensorMeta) and predicted != actual and not reads_the_same(tensor, predicted)
    ]
    return "misread" if misreads else "same" if telling else "uninformative", misreads
