"""The fake-incorrect list: what stock gets wrong, as measured, and what is still wrong with the rules on."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fakekernels import target, versions
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import Tally
from fakekernels.compat import schema_of
from fakekernels.errors import UsageError
from fakekernels.evidence.files import replacing
from fakekernels.evidence.places import PACKAGE, to_read, to_write
from fakekernels.schemas import find_overload

PATH = PACKAGE / "fake_incorrect.tsv"
FIXED, OPEN, GRAPH_BREAK = "fixed", "open", "graph break"
_SYMBOLIC = " symbolic"  # Ends the backend of an entry for what only symbolic sizes show.
_FORMAT_LINE = "# fakekernels fault list, format 1. Regenerate with: fakekernels list --update\n"
_COLUMNS = ("overload", "backend", "torch", "kinds", "status", "reason")


class Entry(NamedTuple):
    op: str
    backend: str
    torch: str  # One version, such as "2.13". In the file, entries that are otherwise equal share a line.
    kinds: str
    status: str
    reason: str = ""

    @property
    def device(self) -> str:
        return self.backend.partition(" ")[0]

    @property
    def is_compiled(self) -> bool:
        return self.backend.endswith(" inductor")

    @property
    def is_symbolic(self) -> bool:
        return self.backend.endswith(_SYMBOLIC)


def installed_version() -> str:
    return ".".join(map(str, versions.TORCH))


def backend_of(op: str, compiled: bool = False, device: str = "cpu") -> str:
    if compiled:
        return f"{device} inductor"
    return f"{device} {target.current(device).fft.value}" if op.startswith("aten._fft_") else device


def load(path: Path = PATH) -> list[Entry]:
    path = to_read(path)
    with open(path, encoding="utf-8", newline="") as file:
        if file.readline().rstrip() != _FORMAT_LINE.rstrip():
            raise UsageError(f"{path} is not a fault list of a format that this release knows")
        _, *rows = csv.reader(file, delimiter="\t")
    return [Entry(op, backend, version, *rest) for op, backend, listed, *rest in rows for version in listed.split(",")]


def save(entries: Iterable[Entry], path: Path = PATH) -> None:
    versions_of: dict[Entry, list[str]] = defaultdict(list)
    for entry in sorted(entries):
        versions_of[entry._replace(torch="")].append(entry.torch)
    with replacing(to_write(path)) as file:
        file.write(_FORMAT_LINE)
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(_COLUMNS)
        for entry, listed in versions_of.items():
            writer.writerow(entry._replace(torch=",".join(listed))[: None if entry.reason else -1])


def for_this_build(entries: Iterable[Entry], version: str | None = None, device: str = "cpu") -> list[Entry]:
    listed = (each for each in entries if each.torch == (version or installed_version()))
    return [
        each for each in listed if each.backend.removesuffix(_SYMBOLIC) == backend_of(each.op, each.is_compiled, device)
    ]


@functools.cache
def open_reasons(device: str) -> dict[str, str]:
    """Why an overload stays wrong, on any version that it is listed for."""
    return {
        each.op: each.reason
        for each in load()
        if each.status == OPEN and each.backend == backend_of(each.op, False, device)
    }


@functools.cache
def open_entries() -> list[Entry]:
    """Of any release: a fault that is open on one is seldom news on another."""
    return [each for each in load() if each.status == OPEN]


def measured(
    stock: Tally, patched: Tally, known: Sequence[Entry], compiled: bool = False, device: str = "cpu"
) -> list[Entry]:
    """Entries for the installed torch. An open one has the kinds that remain, and keeps its written reason."""
    reasons = {(each.op, each.backend): each.reason for each in known if each.status == OPEN}
    remaining, entries = _kinds_by_overload(patched.findings, device), []
    for op, kinds in {**_kinds_by_overload(stock.findings, device), **remaining}.items():
        backend = backend_of(op, compiled, device)
        if op in remaining:
            status: tuple[str, ...] = (OPEN, reasons.get((op, backend), ""))
        else:
            status = (GRAPH_BREAK if op in patched.breaking | patched.not_captured else FIXED,)
        entries.append(Entry(op, backend, installed_version(), kinds, *status))
    return entries


def _kinds_by_overload(findings: Iterable[Finding], device: str) -> dict[str, str]:
    """The samples of another device make some calls on the CPU."""
    own = (finding for finding in findings if finding.case.call.device == device)
    grouped = itertools.groupby(own, key=lambda finding: finding.op)
    return {op: ",".join(sorted({finding.kind.value for finding in group})) for op, group in grouped}


def is_functional(op: str) -> bool:
    """Neither an in-place nor an out= form."""
    try:
        return not schema_of(find_overload(op)).is_mutable
    except AttributeError:  # It is listed for another release.
        return re.search(r"(?<!_)_\.|out$|grad_input$", op) is None


class Summary(NamedTuple):
    """Counts of overloads. A misplaced one is functional, and wrong in a size, dtype or addressing stride."""

    misplaced: int
    still_misplaced: int
    faulty: int
    still_faulty: int
    not_compiled: int


def summary(entries: Sequence[Entry]) -> Summary:
    def count(group: Sequence[Entry], status: str | None = None) -> int:
        return len({each.op for each in group if status in (None, each.status)})

    misplaced = [x for x in entries if {"size", "stride", "dtype"} & set(x.kinds.split(",")) and is_functional(x.op)]
    return Summary(
        count(misplaced), count(misplaced, OPEN), count(entries), count(entries, OPEN), count(entries, GRAPH_BREAK)
    )


def excuse(finding: Finding, entries: Iterable[Entry]) -> Entry | None:
    """The open entry for this very kind of fault. Nothing excuses a regression."""
    backend = backend_of(finding.op, finding.compiled, finding.case.call.device)
    backends = (backend, backend + _SYMBOLIC) if finding.dynamic else (backend,)
    own = (each for each in entries if (each.op, each.status) == (finding.op, OPEN) and each.backend in backends)
    return None if finding.regression else next((each for each in own if finding.kind in each.kinds.split(",")), None)


def updated(
    known: Sequence[Entry], fresh: Sequence[Entry], checked: Collection[str], compiled: bool, device: str
) -> list[Entry]:
    """`known`, with the installed torch's entries for the checked overloads replaced."""

    def is_outdated(entry: Entry) -> bool:
        is_same_build = entry.torch == installed_version() and entry.backend == backend_of(entry.op, compiled, device)
        return is_same_build and entry.op in checked

    return [*itertools.filterfalse(is_outdated, known), *fresh]


def with_symbolic_faults(known: Sequence[Entry], patched: Tally, device: str) -> list[Entry]:
    """`known`, with open entries for what a check with symbolic sizes has found beyond the static ones."""
    own = [each for each in for_this_build(known, device=device) if each.is_symbolic and each.op in patched.calls]
    static, reasons = [each for each in known if not each.is_symbolic], {each.op: each.reason for each in own}
    remaining = _kinds_by_overload((each for each in patched.findings if not excuse(each, static)), device)
    fresh = (
        Entry(op, backend_of(op, False, device) + _SYMBOLIC, installed_version(), kinds, OPEN, reasons.get(op, ""))
        for op, kinds in remaining.items()
    )
    return [*(each for each in known if each not in own), *fresh]


def ratchet_breaks(patched: Tally, known: Sequence[Entry], compiled: bool = False, device: str = "cpu") -> list[str]:
    """How a check with the rules on contradicts the list."""
    own = (each for each in for_this_build(known, device=device) if each.is_compiled == compiled)
    listed = [each for each in own if each.status == OPEN]
    static = (each.op for each in listed if not each.is_symbolic)
    wrong = {finding.op for finding in patched.findings}
    unexcused = (finding for finding in patched.findings if not excuse(finding, listed))
    return [
        *(f"{'worse than stock' if each.regression else 'wrong but not listed as open'}: {each}" for each in unexcused),
        *(f"listed as open but right: {op}" for op in static if patched.calls[op] and op not in wrong),
        *(f"open without a reason: {each.op}" for each in listed if not each.reason),
    ]
