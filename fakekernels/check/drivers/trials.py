"""Runs one case on both kernels and enters the result in a tally."""

from __future__ import annotations

import os
from random import Random

import torch

from fakekernels.check.inputs.variants import OTHER_SIZES, overlaps_itself
from fakekernels.check.model.calls import Outcome, TensorMeta
from fakekernels.check.model.cases import Case, reads_storage
from fakekernels.check.model.findings import Finding, Suspect, Tally
from fakekernels.check.model.templates import Sizing, Template
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.real import RealRun, data_decides, is_informative, reads_the_same, run_real
from fakekernels.check.runners.traces import Reuse, Trace
from fakekernels.check.verdicts.compare import Difference, Kind, differences, needs_data
from fakekernels.check.verdicts.conditions import (
    data_outgrows_out,
    is_rigid,
    is_undefined,
    only_data_decides,
    takes_probe_on_trust,
)
from fakekernels.hooks.patch import is_enabled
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

    def _run_fake(self, case: Case, real: Outcome, dynamic: bool) -> Outcome:
        """An earlier kernel may have written over the interpreter's memory. That counts as a crash, and is retried."""
        with case.switches():
            fake = run_fake(case.call, real, dynamic=dynamic, cached=case.cached)
        if fake.error and fake.error.type == SystemError.__name__ and self.steps.in_worker:
            os.abort()
        return fake

    def check(self, case: Case) -> RealRun | None:
        real = self.run_real(case)
        if real is None:
            return None
        unjudged = self.tally.data_dependent + self.tally.unchecked
        findings = self.tally.enter(case, real.outcome, self._differences(case, real), self.dynamic)
        self.tally.suspects += [Suspect(finding, real.outcome) for finding in findings]
        is_judged = unjudged == self.tally.data_dependent + self.tally.unchecked
        if self.record and is_judged and case.onednn and not is_composite(case.call.overload):
            self.tally.records[repr(case.call)] = case.call, real.outcome
        return real

    def fake_differences(self, case: Case, real: Outcome) -> tuple[Outcome, list[Difference]]:
        for _ in range(2 if case.cached and not self.dynamic else 1):
            fake = self._run_fake(case, real, self.dynamic)
            if found := differences(case.call, real, fake):
                break
        return fake, found

    def _differences(self, case: Case, real: RealRun) -> list[Difference]:
        try:
            fake, found = self.steps.run(lambda: self.fake_differences(case, real.outcome))
        except StepLost as lost:
            return [Difference(Kind.CRASH, "call", str(real.outcome), str(lost))]
        if needs_data(case.call, fake) or (found and self._data_decides(case, real.outcome)):
            self.tally.data_dependent += 1
            return []
        if found and found[0].kind is Kind.TOO_STRICT and takes_probe_on_trust(case, real.outcome):
            self.tally.unchecked += 1
            return []
        if not (real.outcome.error or fake.error):
            found += self._misreads(real, fake)
        return found

    def check_reuse(self, case: Case, sizing: Sizing, rng: Random) -> None:
        """Traces a valid call once, and holds the trace against the real kernel at other sizes."""
        if (template := Template.of(case.call, sizing, rng)) is None:
            return
        try:
            trace = self.steps.run(lambda: Trace(template))
        except StepLost as lost:
            self.tally.mishaps.append(f"the fake {lost} with {sizing.value}: {case.call}")
            return
        at_example = None
        for values in template.trials(rng):
            other = case.varied(OTHER_SIZES, template.at(values), is_probe=True)
            real = self._outcome_at_other_sizes(other, is_reused=trace.obstacle(values) is None)
            at_example = at_example or real
            if at_example is None or at_example.error:
                return
            if real is not None:
                self._enter_reuse(other, trace, Reuse(template, values), real, at_example)

    def _outcome_at_other_sizes(self, case: Case, is_reused: bool) -> Outcome | None:
        """The real kernel's, unless it would follow inconsistent sizes unchecked. Then the static fake's stands in."""
        call = case.call
        metas = zip(call.tensors, call.written(), strict=True)
        if is_undefined(call) or any(is_written and overlaps_itself(meta) for meta, is_written in metas):
            return None
        if reads_storage(call.overload) and not all(meta.numel for meta in call.tensors):
            return None  # An empty tensor has no storage, whereas a program's may be a view of any.
        try:
            static = self.steps.run(lambda: self._run_fake(case, Outcome(), dynamic=False))
        except StepLost:
            return None
        if is_rigid(call.op) or (static.error and (not is_reused or takes_probe_on_trust(case, static))):
            return static
        real = self.run_real(case)
        if real is None or self._data_decides(case, real.outcome) or data_outgrows_out(call, real.outcome):
            return None
        return real.outcome

    def _enter_reuse(self, case: Case, trace: Trace, reuse: Reuse, real: Outcome, at_example: Outcome) -> None:
        self.tally.reuses += 1
        sizing = reuse.template.sizing
        if (obstacle := trace.obstacle(reuse.values)) is None:
            found = trace.faults(reuse.values, real)[:1]
        else:  # An exported program promises a range, and a narrower one than stock's may be refused.
            is_wanted = real.error is None or sizing is Sizing.EXPORTED
            found = [Difference(Kind.ADDED_GUARD, "call", str(real), obstacle)] if is_wanted else []
        for difference in found:
            finding = Finding(case, difference, True, is_enabled(), reuse=reuse)
            # Torch itself takes an unbacked size for neither 0 nor 1, and an exported program runs eager's checks.
            is_relative = obstacle is not None or sizing.is_unbacked or sizing is Sizing.EXPORTED
            self.tally.suspects.append(Suspect(finding, real, at_example, is_relative))
            if not is_relative:
                self.tally.wrong[finding.op] += 1
                self.tally.add(finding)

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
