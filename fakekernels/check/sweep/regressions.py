"""Puts each call that is wrong with the rules on to stock's fake. A fault that stock lacks is a regression."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fakekernels.check.model.calls import Outcome
from fakekernels.check.model.findings import Suspect
from fakekernels.check.model.templates import Sizing
from fakekernels.check.model.verdict import Exempt, Kind
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.runners.traces import Trace
from fakekernels.check.verdicts.compare import trace_differences
from fakekernels.check.verdicts.decide import ruling_on
from fakekernels.check.verdicts.gravity import gravity
from fakekernels.hooks.patch import disabled

_MISPLACED = {Kind.SIZE, Kind.STRIDE, Kind.DTYPE, Kind.OFFSET, Kind.CONJ, Kind.NEG}
_NO_FAKE = Exempt("no fake for a refused call")
# Stock is no better where it has one of these instead.
_AS_BAD = {Kind.UNIT_STRIDE: {Kind.SIZE, Kind.STRIDE}, Kind.STRIDE: {Kind.SIZE}, Kind.VALUES: _MISPLACED}


def _holds(trace: Trace, values: Sequence[int], real: Outcome) -> bool:
    return not trace_differences(real, trace.outcome_at(values, real))


def hold_against_stock(suspects: Sequence[Suspect], steps: Steps) -> list[Suspect]:
    """Marks the regressions among the suspects of one overload."""
    traces: dict[int, Trace] = {}

    def is_regression(suspect: Suspect) -> bool:
        finding, reuse = suspect.finding, suspect.finding.reuse
        if reuse is None:
            ruling = ruling_on(finding.case, RealRun(suspect.real), dynamic=finding.dynamic)
            theirs = ruling.differences
            if suspect.otherwise is not None:  # An exemption holds unless stock does better.
                if ruling.verdict == _NO_FAKE:  # That is no refusal: it declines valid calls too.
                    return False
                return gravity(finding.kind) > max((gravity(each.kind) for each in theirs), default=0)
            return {finding.kind, *_AS_BAD.get(finding.kind, ())}.isdisjoint(each.kind for each in theirs)
        if id(reuse.template) not in traces:
            traces[id(reuse.template)] = Trace(reuse.template)
        trace = traces[id(reuse.template)]
        if trace.obstacle(reuse.values):  # Where it has no trace at all, torch.compile runs the real kernel.
            has_no_program = trace.refusal is not None and reuse.template.sizing is Sizing.EXPORTED
            return finding.kind is Kind.LOST_GUARD and not has_no_program
        is_right = _holds(trace, reuse.values, suspect.real)
        if finding.kind is Kind.ADDED_GUARD:
            is_right |= suspect.real.error is not None  # Under export, a narrower range is the fault.
        # A trace that is wrong at its own example is no standard, even if it happens to be right at other sizes.
        return is_right and _holds(trace, reuse.template.examples, suspect.real_at_example)

    def marked(suspect: Suspect) -> Suspect:
        try:
            return suspect.marked(steps.run(functools.partial(is_regression, suspect)))
        except StepLost:
            return suspect  # Stock's fake has crashed.

    with quietly(), disabled():
        return list(map(marked, suspects))
