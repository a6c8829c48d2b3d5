"""Findings, and the tally of a check."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import Case
from fakekernels.check.reporting.repro import compile_repro_script, repro_script
from fakekernels.check.reporting.reuse_repro import reuse_repro_script
from fakekernels.check.runners.traces import Reuse
from fakekernels.check.verdicts.compare import Difference, Kind
from fakekernels.hooks.patch import is_enabled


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
    def repro(self) -> str:
        if self.reuse is not None:
            return reuse_repro_script(self.reuse, self.kind, patched=self.patched)
        if self.compiled:
            return compile_repro_script(self.case, dynamic=self.dynamic, patched=self.patched)
        return repro_script(self.case, self.kind, dynamic=self.dynamic, patched=self.patched)

    def awkwardness(self) -> tuple[bool, int, str]:
        """Orders examples: small ones first, but empty ones, which teach little, last."""
        numels = [meta.numel for meta in self.case.call.tensors]
        return 0 in numels[:1], sum(numels), str(self.case.call)

    def as_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "kind": self.kind.value,
            "regression": self.regression,
            "calls": self.calls,
            "call": str(self.case.call),
            "sample": self.case.origin,
            "variant": self.case.variant,
            "trace": self.reuse and str(self.reuse),
            "where": self.difference.where,
            "real": self.real,
            "fake": self.fake,
            "repro": self.repro,
        }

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
    only_if_regression: bool = False  # Otherwise it is no fault, or not the fake's.

    def marked(self, regression: bool) -> Suspect:
        return self._replace(finding=dataclasses.replace(self.finding, regression=regression))


@dataclass
class Tally:
    calls: Counter[str] = field(default_factory=Counter)  # By overload.
    accepted: Counter[str] = field(default_factory=Counter)  # Those that the real kernel ran.
    wrong: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)  # "same", "misread" and "uninformative".
    data_dependent: int = 0  # Calls whose outcome only data decides.
    unchecked: int = 0  # Inconsistent probes that the real kernel ran without looking, and the fake refused.
    mishaps: list[str] = field(default_factory=list)  # Real kernels that crashed or hung, and broken samples.
    not_plain: set[str] = field(default_factory=set)
    not_captured: set[str] = field(default_factory=set)  # Overloads at which Dynamo breaks the graph.
    breaking: set[str] = field(default_factory=set)  # Those whose rule is right, but is kept from torch.compile.
    records: dict[str, tuple[Call, Outcome]] = field(default_factory=dict)  # Kept only for a recording.
    reuses: int = 0  # Sizes at which a trace was held against the real kernel, or against stock's guards.
    suspects: list[Suspect] = field(default_factory=list)
    _findings: dict[tuple[str, str, str, bool], Finding] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        return [self._findings[key] for key in sorted(self._findings)]

    def enter(
        self, case: Case, real: Outcome, found: Sequence[Difference], dynamic: bool, **details: Any
    ) -> list[Finding]:
        """Count one checked call, with the first difference of each kind."""
        op = case.call.op
        self.calls[op] += 1
        self.accepted[op] += real.error is None
        self.wrong[op] += bool(found)
        first = {difference.kind: difference for difference in reversed(found)}.values()
        findings = [Finding(case, difference, dynamic, is_enabled(), **details) for difference in first]
        for finding in findings:
            self.add(finding)
        return findings

    def settle(self, suspects: Iterable[Suspect]) -> None:
        """Replaces the findings with those that have been held against stock."""
        self._findings, self.suspects = {}, []
        for finding, _, _, only_if_regression in suspects:
            if finding.regression or not only_if_regression:
                self.wrong[finding.op] += only_if_regression
                self.add(finding)

    def drop(self, is_unwanted: Callable[[Finding], bool]) -> None:
        self._findings = {key: finding for key, finding in self._findings.items() if not is_unwanted(finding)}

    def add(self, finding: Finding) -> None:
        key = finding.op, finding.kind.value, finding.case.origin if finding.by_line else "", finding.regression
        known = self._findings.get(key)
        if known is not None:
            calls = known.calls + finding.calls
            finding = dataclasses.replace(
                known if known.by_line else min(known, finding, key=Finding.awkwardness), calls=calls
            )
        self._findings[key] = finding

    def merge(self, other: Tally) -> None:
        self.calls += other.calls
        self.accepted += other.accepted
        self.wrong += other.wrong
        self.values += other.values
        self.data_dependent += other.data_dependent
        self.unchecked += other.unchecked
        self.reuses += other.reuses
        self.suspects += other.suspects
        self.mishaps += other.mishaps
        self.not_plain |= other.not_plain
        self.not_captured |= other.not_captured
        self.breaking |= other.breaking
        self.records |= other.records
        for finding in other.findings:
            self.add(finding)
