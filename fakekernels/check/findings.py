"""Findings, and the tally of a check."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fakekernels.check.cases import Case
from fakekernels.check.compare import Difference, Kind
from fakekernels.check.repro import repro_script


@dataclass
class Finding:
    """One kind of fault in one overload, shown by the smallest call that has it."""

    case: Case
    difference: Difference
    dynamic: bool
    patched: bool
    calls: int = 1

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
        return repro_script(self.case, self.kind, dynamic=self.dynamic, patched=self.patched)

    def awkwardness(self) -> tuple[bool, int, str]:
        """Orders examples: small ones first, but empty ones, which teach little, last."""
        numels = [meta.numel for meta in self.case.call.tensors]
        return 0 in numels[:1], sum(numels), str(self.case.call)

    def as_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "kind": self.kind.value,
            "calls": self.calls,
            "call": str(self.case.call),
            "sample": self.case.origin,
            "variant": self.case.variant,
            "where": self.difference.where,
            "real": self.real,
            "fake": self.fake,
            "repro": self.repro,
        }

    def __str__(self) -> str:
        return (
            f"{self.op}: {self.kind} in {self.difference.where}\n"
            f"  call  {self.case.call}\n  real  {self.real}\n  fake  {self.fake}"
        )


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
    _findings: dict[tuple[str, str], Finding] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        return [self._findings[key] for key in sorted(self._findings)]

    def add(self, finding: Finding) -> None:
        key = finding.op, finding.kind.value
        known = self._findings.get(key)
        if known is not None:
            calls = known.calls + finding.calls
            finding = min(known, finding, key=Finding.awkwardness)
            finding.calls = calls
        self._findings[key] = finding

    def merge(self, other: Tally) -> None:
        self.calls += other.calls
        self.accepted += other.accepted
        self.wrong += other.wrong
        self.values += other.values
        self.data_dependent += other.data_dependent
        self.unchecked += other.unchecked
        self.mishaps += other.mishaps
        self.not_plain |= other.not_plain
        for finding in other.findings:
            self.add(finding)
