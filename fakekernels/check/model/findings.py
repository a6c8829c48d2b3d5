"""A fault that a check has found."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from fakekernels.check.model.calls import Outcome
from fakekernels.check.model.cases import Case
from fakekernels.check.model.patterns import pattern_of
from fakekernels.check.model.templates import Reuse
from fakekernels.check.model.verdict import Difference, Kind, Verdict


@dataclass
class Finding:
    """One kind of fault in one overload, shown by the smallest call that has it."""

    case: Case
    difference: Difference
    dynamic: bool
    patched: bool
    calls: int = 1
    compiled: bool = False
    by_line: bool = False  # Its origin is a source line, and another line makes another finding.
    regression: bool = False  # Stock's fake does not have this fault on the same call.
    reuse: Reuse | None = None  # The trace that was reused for the call, or should have been.
    requires_grad: tuple[bool, ...] = ()  # For each tensor, where the fault lies in differentiating the call.

    @property
    def op(self) -> str:
        return self.case.call.op

    @property
    def kind(self) -> Kind:
        return self.difference.kind

    @property
    def real(self) -> str:
        return self.difference.real

    @property
    def fake(self) -> str:
        return self.difference.fake

    @property
    def pattern(self) -> str:
        return pattern_of(self.case.call, self.difference)

    def awkwardness(self) -> tuple[bool, int, str]:
        """Orders examples: small ones first, but empty ones, which teach little, last."""
        numels = [meta.numel for meta in self.case.call.tensors]
        return 0 in numels[:1], sum(numels), str(self.case.call)

    def __str__(self) -> str:
        return (
            f"{self.op}: {self.kind} in {self.difference.where}{', worse than stock' * self.regression}\n"
            + (f"  given {self.reuse}\n" if self.reuse else "")
            + f"  call  {self.case.call}\n  real  {self.real}\n  {'got ' if self.compiled else 'fake'}  {self.fake}"
        )


class Suspect(NamedTuple):
    """One wrong call, with all that is needed to put it to stock's fake."""

    finding: Finding
    real: Outcome
    real_at_example: Outcome = Outcome()
    otherwise: Verdict | None = None  # If it is a fault only where stock lacks it: its verdict until that is known.

    def marked(self, regression: bool) -> Suspect:
        return self._replace(finding=dataclasses.replace(self.finding, regression=regression))
