"""Runs one case on both kernels and enters the result in a tally."""

from __future__ import annotations

import os

import torch

from fakekernels.check.calls import Outcome, TensorMeta
from fakekernels.check.cases import Case
from fakekernels.check.compare import Difference, Kind, differences, needs_data
from fakekernels.check.fake import run_fake
from fakekernels.check.findings import Tally
from fakekernels.check.pool import StepLost, Steps
from fakekernels.check.real import RealRun, data_decides, is_informative, reads_the_same, run_real
from fakekernels.check.undefined import only_data_decides, takes_probe_on_trust
from fakekernels.schemas import is_composite


class Judge:
    def __init__(self, *, dynamic: bool = False, steps: Steps | None = None, record: bool = False) -> None:
        self.record = record
        self.dynamic = dynamic
        self.steps = steps or Steps()
        self.tally = Tally()

    def run_real(self, case: Case) -> RealRun | None:
        """None if the kernel crashed or hung, which is reported."""
        try:
            return self.steps.run(lambda: self._run_real(case), real=True)
        except StepLost as lost:
            self.tally.mishaps.append(f"the real kernel {lost}: {case.call}")
            return None

    def _run_real(self, case: Case) -> RealRun:
        """A failed device-side assertion spoils every later call, so it counts as a crash of the worker."""
        real = run_real(case)
        if torch.cuda.is_initialized() and self.steps.in_worker:
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                os.abort()
        return real

    def _run_fake(self, case: Case, real: Outcome) -> Outcome:
        """An earlier kernel may have written over the interpreter's memory. That counts as a crash, and is retried."""
        fake = run_fake(case.call, real, dynamic=self.dynamic)
        if fake.error and fake.error.type == SystemError.__name__ and self.steps.in_worker:
            os.abort()
        return fake

    def check(self, case: Case) -> RealRun | None:
        real = self.run_real(case)
        if real is None:
            return None
        unjudged = self.tally.data_dependent + self.tally.unchecked
        self.tally.enter(case, real.outcome, self._differences(case, real), self.dynamic)
        is_judged = unjudged == self.tally.data_dependent + self.tally.unchecked
        if self.record and is_judged and not is_composite(case.call.overload):
            self.tally.records[repr(case.call)] = case.call, real.outcome
        return real

    def _differences(self, case: Case, real: RealRun) -> list[Difference]:
        call = case.call
        try:
            fake = self.steps.run(lambda: self._run_fake(case, real.outcome))
        except StepLost as lost:
            return [Difference(Kind.CRASH, "call", str(real.outcome), str(lost))]
        found = differences(call, real.outcome, fake)
        if needs_data(call, fake) or (found and self._data_decides(case, real.outcome)):
            self.tally.data_dependent += 1
            return []
        if found and found[0].kind is Kind.TOO_STRICT and takes_probe_on_trust(case, real.outcome):
            self.tally.unchecked += 1
            return []
        if not (real.outcome.error or fake.error):
            found += self._misreads(real, fake)
        return found

    def _data_decides(self, case: Case, real: Outcome) -> bool:
        if only_data_decides(case.call, real):
            return True
        try:
            return real.error is not None and self.steps.run(lambda: data_decides(case, real), real=True)
        except StepLost:
            return True  # With other data the kernel got past its checks.

    def _misreads(self, real: RealRun, fake: Outcome) -> list[Difference]:
        outputs = zip(real.outputs, real.outcome.outputs, fake.outputs, strict=False)
        telling = [(index, *row) for index, row in enumerate(outputs) if is_informative(row[0])]
        misreads = [
            Difference(Kind.VALUES, f"output {index}", str(actual), str(predicted))
            for index, tensor, actual, predicted in telling
            if isinstance(predicted, TensorMeta) and predicted != actual and not reads_the_same(tensor, predicted)
        ]
        self.tally.values["misread" if misreads else "same" if telling else "uninformative"] += 1
        return misreads
