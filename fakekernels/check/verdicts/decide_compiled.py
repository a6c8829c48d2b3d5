"""The verdict on a call that has gone through torch.compile, where eager is the standard."""

from __future__ import annotations

from fakekernels.check.model.calls import Call
from fakekernels.check.model.cases import Case
from fakekernels.check.model.verdict import Exempt, Match, Mismatch, Verdict
from fakekernels.check.runners.compiled import GraphRun
from fakekernels.check.runners.real import is_informative
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.check.verdicts.exemptions import Allows, exemption_for


def values_are_determined(call: Call) -> bool:
    return exemption_for(Allows.ANY_VALUES, Trial(Case(call, ()))) is None


def verdict_on_compiled(case: Case, eager: GraphRun, compiled: GraphRun) -> Verdict:
    if found := layout_differences(eager.outcome, compiled.outcome):
        return Mismatch((found[0],))
    if exemption := exemption_for(Allows.ANY_VALUES, Trial(case)):
        return Exempt(exemption.name, "undetermined")
    count = len(eager.outcome.outputs)
    names = [f"output {at}" for at in range(count)] + [f"tensor argument {at}" for at in range(len(case.values))]
    if found := value_differences(names, eager.values, compiled.values):
        exemption = exemption_for(Allows.ANY_VALUES, Trial(case, eager_values=eager.values))
        return Exempt(exemption.name, "undetermined") if exemption else Mismatch((found[0],), "misread")
    return Match(values="same" if any(map(is_informative, eager.values[:count])) else "uninformative")
