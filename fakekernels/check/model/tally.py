"""The counts and findings of a check."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import Case, Example
from fakekernels.check.model.findings import Finding, Suspect
from fakekernels.check.model.verdict import NOT_PLAIN, Mismatch, NotRun, Verdict
from fakekernels.hooks.patch import is_enabled

# A trace is counted once for each size that it is tried at, and a sample only if it is lost.
CALLS, TRACES, SAMPLES = UNITS = "calls", "traces", "samples"
_MOST_EXAMPLES = 4


class Counted(NamedTuple):
    unit: str
    status: str
    reason: str
    op: str
    device: str


@dataclass
class Tally:
    verdicts: Counter[Counted] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)  # Those that were run, by overload.
    accepted: Counter[str] = field(default_factory=Counter)  # Those that the real kernel did not refuse.
    deferred: Counter[str] = field(default_factory=Counter)  # Those of the accepted that a rule left to stock.
    values: Counter[str] = field(default_factory=Counter)  # By the `values` of their verdicts.
    mishaps: list[str] = field(default_factory=list)  # Real kernels that crashed or hung, and broken samples.
    not_captured: set[str] = field(default_factory=set)  # Overloads at which Dynamo breaks the graph.
    breaking: set[str] = field(default_factory=set)  # Those whose rule is right, but is kept from torch.compile.
    records: dict[str, tuple[Call, Outcome]] = field(default_factory=dict)  # Kept only for a recording.
    reuses: int = 0  # Sizes at which a trace was held against the real kernel, or against stock's guards.
    suspects: list[Suspect] = field(default_factory=list)
    examples: dict[str, dict[str, Example]] = field(default_factory=dict)  # By custom overload and signature.
    sampled: dict[str, set[str]] = field(default_factory=dict)  # The overloads that each source of samples calls.
    unmet: list[str] = field(default_factory=list)  # What was asked for by name, and got no checked call.
    gaps: list[str] = field(default_factory=list)  # Other reasons why this is no pass, beyond those in `verdicts`.
    _findings: dict[tuple[str, str, str, bool], dict[str, Finding]] = field(default_factory=dict)  # Then by pattern.

    @property
    def findings(self) -> list[Finding]:
        return [functools.reduce(_joined, self._findings[key].values()) for key in sorted(self._findings)]

    @property
    def findings_by_pattern(self) -> list[Finding]:
        """A baseline tells apart what a report shows as one finding."""
        return [finding for alike in self._findings.values() for finding in alike.values()]

    @property
    def wrong(self) -> int:
        return sum(count for each, count in self.verdicts.items() if each.status == Mismatch.status)

    @property
    def not_plain(self) -> set[str]:
        return {each.op for each in self.verdicts if each.reason == NOT_PLAIN.reason}

    def count(self, verdict: Verdict, op: str = "", device: str = "", *, unit: str = CALLS, times: int = 1) -> None:
        """For what has no `Case` to enter."""
        self.verdicts[Counted(unit, verdict.status, verdict.reason, op, device)] += times

    def enter(
        self, case: Case, verdict: Verdict, real: Outcome | None = None, dynamic: bool = False, **details: Any
    ) -> list[Finding]:
        """Count one call, and keep the first difference of each kind."""
        op = case.call.op
        self.count(verdict, op, case.call.device)
        if isinstance(verdict, NotRun):
            return []
        self.calls[op] += 1
        self.accepted[op] += real is None or real.error is None
        if verdict.values:
            self.values[verdict.values] += 1
        found = verdict.differences if isinstance(verdict, Mismatch) else ()
        first = {difference.kind: difference for difference in reversed(found)}.values()
        findings = [Finding(case, difference, dynamic, is_enabled(), **details) for difference in first]
        for finding in findings:
            self.add(finding)
        return findings

    def wants(self, example: Example) -> bool:
        kept = self.examples.get(example.case.call.op, {})
        return len(kept) < _MOST_EXAMPLES and example.signature not in kept

    def keep(self, example: Example) -> None:
        if self.wants(example):
            self.examples.setdefault(example.case.call.op, {})[example.signature] = example

    def all_examples(self) -> list[Example]:
        return [example for kept in self.examples.values() for example in kept.values()]

    def settle(self, suspects: Iterable[Suspect]) -> None:
        """Replaces the findings with those that have been held against stock."""
        self._findings, self.suspects = {}, []
        for finding, _, _, otherwise in suspects:
            if otherwise and finding.regression:
                call, unit = finding.case.call, TRACES if finding.reuse else CALLS
                self.count(otherwise, call.op, call.device, unit=unit, times=-1)
                self.count(Mismatch((finding.difference,)), call.op, call.device, unit=unit)
            if finding.regression or not otherwise:
                self.add(finding)

    def drop(self, is_unwanted: Callable[[Finding], bool]) -> None:
        kept, self._findings = [each for each in self.findings_by_pattern if not is_unwanted(each)], {}
        for finding in kept:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        key = finding.op, finding.kind.value, finding.case.origin if finding.by_line else "", finding.regression
        alike, pattern = self._findings.setdefault(key, {}), finding.pattern if finding.by_line else ""
        alike[pattern] = _joined(alike[pattern], finding) if pattern in alike else finding

    def merge(self, other: Tally) -> None:
        self.verdicts.update(other.verdicts)
        self.calls += other.calls
        self.accepted += other.accepted
        self.deferred += other.deferred
        self.values += other.values
        self.reuses += other.reuses
        self.suspects += other.suspects
        self.mishaps += other.mishaps
        self.not_captured |= other.not_captured
        self.breaking |= other.breaking
        self.records |= other.records
        for example in other.all_examples():
            self.keep(example)
        for source, ops in other.sampled.items():
            self.sampled.setdefault(source, set()).update(ops)
        self.unmet += other.unmet
        self.gaps += other.gaps
        for finding in other.findings_by_pattern:
            self.add(finding)


def _joined(known: Finding, other: Finding) -> Finding:
    shown = known if known.by_line else min(known, other, key=Finding.awkwardness)
    return dataclasses.replace(shown, calls=known.calls + other.calls)
