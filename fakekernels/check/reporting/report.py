"""The findings in a user's own code, each explained."""

from __future__ import annotations

import functools
import itertools
import linecache
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import CALLS, Tally
from fakekernels.check.model.text import plain_text
from fakekernels.check.model.verdict import Kind
from fakekernels.check.reporting import coverage
from fakekernels.check.reporting.counts import verdict_counts, verdict_line
from fakekernels.check.reporting.findings import repro_of
from fakekernels.check.reporting.shrink import shrunk
from fakekernels.check.reporting.suggest import Suggestion, suggest
from fakekernels.check.runners.pool import StepLost, in_child
from fakekernels.check.runners.quiet import quietly

CRASH, LAYOUT_CHANGE, NEITHER = (
    "a crash in compiled code",
    "a visible layout change",
    "neither a crash nor a visible change",
)
_HARMLESS = (Kind.UNIT_STRIDE, Kind.TOO_LENIENT, Kind.ERROR_TYPE)
_LAYOUT_KINDS = (Kind.STRIDE, Kind.OFFSET, Kind.ALIASING, Kind.CONJ, Kind.NEG)
_SECONDS_TO_EXPLAIN = 120


@dataclass(frozen=True)
class Fault:
    """One kind of fault in one operator, at one source line."""

    op: str
    kind: str
    source: str  # "file:line"
    call: str
    where: str
    real: str
    fake: str
    consequence: str
    repro: str | None = field(repr=False)
    layout: str | None = None  # For a custom operator, the named layout that fits its real outputs.
    suggestion: str | None = field(default=None, repr=False)  # A `register_fake` that was checked against them.

    def __str__(self) -> str:
        path, _, line = self.source.rpartition(":")
        text = linecache.getline(path, int(line)).strip() if line.isdigit() else ""
        rows = {"at": f"{self.source}  {text}".strip(), "call": self.call, "real": self.real, "fake": self.fake}
        rows |= {"causes": self.consequence, "layout": self.layout or ""}
        parts = [
            f"{self.op}: {self.kind} in {self.where}",
            *(f"  {name:7}{value}" for name, value in rows.items() if value),
        ]
        # Not indented, so that they run when pasted.
        parts += [f"\n# Repro\n{self.repro}"] if self.repro else []
        parts += [f"# A fake that matched every real output seen\n{self.suggestion}"] if self.suggestion else []
        return plain_text("\n".join(parts))


@dataclass(frozen=True)
class Report:
    findings: list[Fault]
    calls: int  # Distinct calls checked.
    notes: list[str] = field(default_factory=list)
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)  # Calls by status, then by reason.

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    @classmethod
    def of(cls, tally: Tally, refused: Sequence[str] = ()) -> Report:
        notes = [f"Eager refused the variant {each}" for each in refused]
        if tally.not_plain:
            notes.append(f"Not checked, as their arguments are not plain tensors: {', '.join(sorted(tally.not_plain))}")
        faults = []
        for _, group in itertools.groupby(tally.findings, key=lambda finding: finding.op):
            faults += _explain(list(group))
        return cls(faults, tally.calls.total(), notes, verdict_counts(tally)[CALLS])

    def __str__(self) -> str:
        count = len(self.findings)
        summary = f"{count or 'No'} finding{'s' * (count > 1)} in {self.calls} distinct calls."
        notes = [*self.notes, f"Verdicts: {verdict_line(self.verdicts)}"] if self.verdicts else self.notes
        return "\n\n".join([*map(str, self.findings), "\n".join([*map(plain_text, notes), summary])])


def _consequence(finding: Finding) -> str:
    if finding.kind in _HARMLESS:
        return NEITHER
    if finding.compiled:
        return {Kind.STRIDE: LAYOUT_CHANGE, Kind.VALUES: "wrong values in compiled code"}.get(finding.kind, CRASH)
    # Inductor writes its own code for most aten operators, in whatever layout the fake gives.
    is_generated = finding.op.startswith("aten.") and finding.op not in coverage.inductor_fallbacks()
    return LAYOUT_CHANGE if is_generated and finding.kind in _LAYOUT_KINDS else CRASH


def _attempt(work: Callable[[], Any], otherwise: Any, device: str) -> Any:
    """Real kernels get inputs here that the program never gave them, so a crash must not be the program's."""
    try:
        with quietly():
            return in_child(work, _SECONDS_TO_EXPLAIN) if device == "cpu" and sys.platform == "linux" else work()
    except StepLost:
        return otherwise


def _explain(findings: Sequence[Finding]) -> list[Fault]:
    """`findings` are those of one operator."""
    first = findings[0]
    if first.compiled:
        return [_fault(each, None, None) for each in findings]
    device = first.case.call.device
    small = [_attempt(functools.partial(shrunk, each), each, device) for each in findings]
    suggestion = None
    if not first.op.startswith("aten."):
        unknown = Suggestion("unknown: the real kernel crashed on another layout or size")
        suggestion = _attempt(lambda: suggest([each.case for each in small], first.dynamic), unknown, device)
    return [_fault(each, repro_of(example), suggestion) for each, example in zip(findings, small, strict=True)]


def _fault(finding: Finding, repro: str | None, suggestion: Suggestion | None) -> Fault:
    kind, where, real, fake = finding.difference
    details = finding.case.origin, str(finding.case.call), where, real, fake, _consequence(finding)
    return Fault(finding.op, kind.value, *details, repro, *(suggestion or ()))
