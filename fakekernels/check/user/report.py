"""The findings in a user's own code, each explained."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fakekernels.check.explain.counts import verdict_counts, verdict_line
from fakekernels.check.explain.findings import repro_of
from fakekernels.check.explain.shrink import shrunk
from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.cases import Example
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import CALLS, Tally
from fakekernels.check.model.text import plain_text
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.isolation import in_parallel, shielding_fake
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.storage import fault_list
from fakekernels.check.user.consequences import consequence_of
from fakekernels.check.user.suggest.propose import Suggestion, suggest
from fakekernels.check.verdicts.status import status_of
from fakekernels.schemas import is_custom

_MOST_MISHAPS = 5
_NOT_SHRUNK = (Kind.KERNEL_CRASH, Kind.CRASH, Kind.AUTOGRAD, Kind.COMPILE_ERROR)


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
    known: str | None = None  # If it is a fault of torch's that the fault list has as open: the reason.

    def __str__(self) -> str:
        path, _, line = self.source.rpartition(":")
        text = linecache.getline(path, int(line)).strip() if line.isdigit() else ""
        rows = {"at": f"{self.source}  {text}".strip(), "call": self.call, "real": self.real, "fake": self.fake}
        rows |= {"causes": self.consequence, "layout": self.layout or ""}
        rows["known"] = f"This fault of torch's is listed as open. {self.known}" if self.known else ""
        parts = [
            f"{self.op}: {self.kind} in {self.where}",
            *(f"  {name:7}{value}" for name, value in rows.items() if value),
        ]
        # Not indented, so that they run when pasted.
        parts += [f"\n# Repro\n{self.repro}"] if self.repro else []
        parts += (
            [f"# A fake that matched every real output seen, on new calls too\n{self.suggestion}"]
            if self.suggestion
            else []
        )
        return plain_text("\n".join(parts))


@dataclass(frozen=True)
class Report:
    findings: list[Fault]
    calls: int  # Distinct calls checked.
    notes: list[str] = field(default_factory=list)
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)  # Calls by status, then by reason.
    unchecked: list[str] = field(default_factory=list)  # What could not be checked, if that leaves the question open.

    @property
    def ok(self) -> bool:
        return not self.findings and not self.unchecked

    def __bool__(self) -> bool:
        return self.ok

    @classmethod
    def of(cls, tally: Tally, notes: Sequence[str] = (), faults: Sequence[Fault] | None = None) -> Report:
        """With `faults`, nothing is run to explain the findings."""
        notes = list(notes)
        if tally.not_plain:
            notes.append(f"Not checked, as their arguments are not plain tensors: {', '.join(sorted(tally.not_plain))}")
        notes += [each[0].upper() + each[1:] for each in tally.mishaps[:_MOST_MISHAPS]]
        found = as_faults(tally, explained(tally) if faults is None else faults)
        return cls(found, tally.calls.total(), notes, verdict_counts(tally)[CALLS], status_of(tally).causes)

    def __str__(self) -> str:
        count = len(self.findings)
        summary = f"{count or 'No'} finding{'s' * (count > 1)} in {self.calls} distinct calls."
        notes = [*self.notes, f"Verdicts: {verdict_line(self.verdicts)}"] if self.verdicts else self.notes
        gaps = [f"Not a pass. {each}." for each in self.unchecked]
        return "\n\n".join([*map(str, self.findings), "\n".join(map(plain_text, [*notes, summary, *gaps]))])


def as_faults(tally: Tally, known: Iterable[Fault]) -> list[Fault]:
    """Those that are `known` stand for their findings. The others' operators need not be defined in this process.

    Those of calls that a program made, or that differ from them in layout alone, come first for each operator.
    """
    by_place = {(each.op, each.kind, each.source): each for each in known}
    findings = sorted(tally.findings, key=lambda each: (each.op, each.case.is_probe))
    return [by_place.get((each.op, each.kind.value, each.case.origin)) or _fault(each) for each in findings]


def explained(tally: Tally, jobs: int = 1, imports: Sequence[str] = ()) -> Iterator[Fault]:
    """With repros and suggestions, as each operator is done."""
    groups = [
        sorted(group, key=lambda finding: finding.case.is_probe)
        for op, group in itertools.groupby(tally.findings, key=lambda finding: finding.op)
        if is_defined(op)
    ]

    def work(findings: Sequence[Finding]) -> list[Fault]:
        with quietly(), shielding_fake(findings[0].case.call):
            return _explain(findings, list(tally.examples.get(findings[0].op, {}).values()), imports)

    device = next((group[0].case.call.device for group in groups if group[0].case.call.device != "cpu"), "cpu")
    return itertools.chain.from_iterable(in_parallel(work, groups, device, jobs))


def _explain(findings: Sequence[Finding], examples: Sequence[Example], imports: Sequence[str]) -> list[Fault]:
    """`findings` are those of one operator."""
    try:
        small = [each if each.kind in _NOT_SHRUNK else shrunk(each) for each in findings]
        suggestion = suggest(findings, examples) if is_custom(findings[0].op) else None
    except Exception as error:
        small, suggestion = list(findings), Suggestion(f"unknown: fakekernels itself failed with {error!r}")
    return [_fault(each, repro_of(example, imports), suggestion) for each, example in zip(findings, small, strict=True)]


def _fault(finding: Finding, repro: str | None = None, suggestion: Suggestion | None = None) -> Fault:
    kind, where, real, fake = finding.difference
    details = finding.case.origin, str(finding.case.call), where, real, fake, consequence_of(finding)
    entry = fault_list.excuse(finding, fault_list.open_entries()) if finding.patched else None
    layout, code = suggestion or (None, None)
    return Fault(finding.op, kind.value, *details, repro, layout, code, entry.reason if entry else None)
