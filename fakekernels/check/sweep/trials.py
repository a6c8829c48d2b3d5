"""Runs the checker's own cases on the real kernel, and tallies their verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from fakekernels.check.inputs.variants import OTHER_SIZES
from fakekernels.check.model.calls import Outcome
from fakekernels.check.model.cases import Case
from fakekernels.check.model.findings import Finding, Suspect
from fakekernels.check.model.tally import TRACES, Tally
from fakekernels.check.model.templates import Reuse, Sizing, Template
from fakekernels.check.model.verdict import Difference, Exempt, Kind, Match, Mismatch, NotRun, Verdict
from fakekernels.check.runners.fake import rule_refuses
from fakekernels.check.runners.pool import StepFailed, StepLost, Steps
from fakekernels.check.runners.real import RealRun, run_real_guarded
from fakekernels.check.runners.traces import Trace
from fakekernels.check.verdicts.compare import trace_differences
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.check.verdicts.decide import MADE_UP, fake_outcome, forbidden, ruling_on
from fakekernels.check.verdicts.exemptions import Allows, exemption_for, names_allowing
from fakekernels.check.verdicts.gravity import gravity
from fakekernels.dispatch.serve import deferrals
from fakekernels.hooks.patch import is_enabled
from fakekernels.schemas import is_composite, is_custom

# A replay has neither the data nor the probe's history, and so could not excuse these calls again.
_UNRECORDED = names_allowing(Allows.NO_ANSWER, Allows.ANY_RESULT, Allows.TOO_STRICT)
_FAKE_LOST = NotRun("the fake crashed or hung")
_AS_STOCK = Exempt("no worse than stock")


def _gravest(case: Case, excused: Sequence[Difference]) -> Difference | None:
    """What of an exempt call is put to stock. Any refusal is as good as another, and a custom fake is not ours."""
    faults = [each for each in excused if gravity(each.kind)] if is_enabled() and not is_custom(case.call.op) else []
    return max(faults, key=lambda each: gravity(each.kind), default=None)


class Trials:
    def __init__(self, *, dynamic: bool = False, steps: Steps | None = None, record: bool = False) -> None:
        self.record = record
        self.dynamic = dynamic
        self.steps = steps or Steps()
        self.tally = Tally()

    def run_real(self, case: Case) -> RealRun | NotRun:
        if ban := forbidden(case):
            return ban
        try:
            return run_real_guarded(case, self.steps)
        except StepLost as lost:
            self.tally.mishaps.append(f"{lost.blame()}: {case.call}")
            return NotRun("fakekernels failed" if isinstance(lost, StepFailed) else "the real kernel crashed or hung")

    def check(self, case: Case) -> RealRun | NotRun:
        real, deferred = self.run_real(case), deferrals[case.call.op]
        verdict, excused = ruling_on(case, real, dynamic=self.dynamic, steps=self.steps)
        if isinstance(real, NotRun):
            self.tally.enter(case, verdict)
            return real
        findings = self.tally.enter(case, verdict, real.outcome, self.dynamic)
        if deferrals[case.call.op] > deferred and not real.outcome.error and not isinstance(verdict, NotRun):
            self.tally.deferred[case.call.op] += 1
        self.tally.suspects += [Suspect(finding, real.outcome) for finding in findings]
        if gravest := _gravest(case, excused):
            finding = Finding(case, gravest, self.dynamic, is_enabled())
            self.tally.suspects.append(Suspect(finding, real.outcome, otherwise=verdict))
        is_repeatable = not isinstance(verdict, NotRun) and verdict.reason not in _UNRECORDED
        if self.record and is_repeatable and case.onednn and not is_composite(case.call.overload):
            self.tally.records[repr(case.call)] = case.call, real.outcome
        return real

    def check_reuse(self, case: Case, sizing: Sizing, rng: Random) -> None:
        """Traces a valid call once, and holds the trace against the real kernel at other sizes."""
        if (template := Template.of(case.call, sizing, rng)) is None:
            return self._count_trace(case, NotRun("no size can be symbolic"))
        try:
            trace = self.steps.run(lambda: Trace(template))
        except StepLost as lost:
            self.tally.mishaps.append(f"the fake {lost} with {sizing.value}: {case.call}")
            return self._count_trace(case, _FAKE_LOST)
        at_example = None
        for values in template.trials(rng):
            other = case.varied(OTHER_SIZES, template.at(values), is_probe=True)
            real, verdict = self._at_other_sizes(other, is_reused=trace.obstacle(values) is None)
            at_example = at_example or real
            if at_example is None or at_example.error:
                return self._count_trace(case, verdict if real is None else NotRun("the example is refused"))
            if real is not None:
                verdict = self._try_trace(other, trace, Reuse(template, values), real, at_example) or verdict
            self._count_trace(case, verdict)
        return None

    def _count_trace(self, case: Case, verdict: Verdict) -> None:
        self.tally.count(verdict, case.call.op, case.call.device, unit=TRACES)

    def _at_other_sizes(self, case: Case, is_reused: bool) -> tuple[Outcome | None, Verdict]:
        """The outcome to hold a trace against, if there is one, and the verdict unless the trace contradicts it.

        Where the real kernel would follow inconsistent sizes unchecked, the static fake's outcome stands in.
        """
        if exemption := exemption_for(Allows.NO_CALL, Trial(case)) or exemption_for(Allows.NO_TRACE, Trial(case)):
            return None, NotRun(exemption.name)
        try:
            static = self.steps.run(lambda: fake_outcome(case, Outcome(), False, self.steps))
        except StepLost:
            return None, _FAKE_LOST
        if exemption := exemption_for(Allows.NO_RESHAPING, Trial(case)):
            return static, NotRun(exemption.name)
        if static.error and not is_reused:
            return static, NotRun("the trace and the static fake both refuse")
        if static.error and (exemption := exemption_for(Allows.TOO_STRICT, Trial(case))):
            return static, NotRun(exemption.name)
        if not is_reused and (exemption := exemption_for(Allows.TOO_STRICT, Trial(case))) and rule_refuses(case.call):
            return None, NotRun(exemption.name)  # The guard keeps generated code from sizes that do not fit each other.
        if isinstance(real := self.run_real(case), NotRun):
            return None, real
        if real.is_made_up:
            return None, MADE_UP
        trial = Trial(case, real.outcome, steps=self.steps)
        if exemption := exemption_for(Allows.ANY_RESULT, trial) or exemption_for(Allows.NO_TRACE, trial):
            return None, Exempt(exemption.name)
        return real.outcome, Match("both refuse") if real.outcome.error else Match()

    def _try_trace(self, case: Case, trace: Trace, reuse: Reuse, real: Outcome, at_example: Outcome) -> Verdict | None:
        """None if the trace agrees with `real`."""
        self.tally.reuses += 1
        sizing = reuse.template.sizing
        if (obstacle := trace.obstacle(reuse.values)) is None:
            found = trace_differences(real, trace.outcome_at(reuse.values, real))
        else:  # An exported program promises a range, and a narrower one than stock's may be refused.
            is_wanted = real.error is None or sizing is Sizing.EXPORTED
            found = [Difference(Kind.ADDED_GUARD, "call", str(real), obstacle)] if is_wanted else []
        if not found:
            return None
        finding = Finding(case, found[0], True, is_enabled(), reuse=reuse)
        # Torch itself takes an unbacked size for neither 0 nor 1, and an exported program runs eager's checks.
        is_relative = obstacle is not None or sizing.is_unbacked or sizing is Sizing.EXPORTED
        self.tally.suspects.append(Suspect(finding, real, at_example, _AS_STOCK if is_relative else None))
        if is_relative:
            return _AS_STOCK
        self.tally.add(finding)
        return Mismatch((found[0],))
