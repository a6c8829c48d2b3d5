"""Finds the faults of an operator's stock fake, and a correction that has been checked."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fakekernels.check.model.cases import Case
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.pool import Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.sweep.overloads import check_overload, gather, in_workers, no_progress
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.upstream.scripts import TESTED_KINDS
from fakekernels.check.upstream.standalone import NotPortable, correction_of
from fakekernels.check.user import audit
from fakekernels.check.user.suggest.propose import suggest
from fakekernels.kernels.catalogue import all_rules

_ROUNDS = (Settings.rounds, 12)  # Those of the fault list, and of a check of one operator.
_applied: set[str] = set()


class Correction(NamedTuple):
    code: str | None
    note: str  # How it was checked, or why there is none.


class Faults(NamedTuple):
    op: str
    calls: int
    findings: list[Finding]  # The best example first.
    correction: Callable[[], Correction]
    obstacle: str = ""


def _best_first(findings: Sequence[Finding]) -> list[Finding]:
    """A call that a program might make, with no size of 0 or 1 that could be taken for the cause."""

    def rank(each: Finding) -> tuple[object, ...]:
        kind = TESTED_KINDS.index(each.kind) if each.kind in TESTED_KINDS else len(TESTED_KINDS)
        sizes = [size for meta in each.case.call.tensors for size in meta.sizes]
        is_odd = any(meta.conj or meta.neg or meta.offset or 0 in meta.strides for meta in each.case.call.tensors)
        return (
            max(kind, 2),
            not each.case.onednn,
            each.case.is_probe,
            0 in sizes,
            is_odd,
            1 in sizes,
            each.awkwardness(),
        )

    return sorted(findings, key=rank)


def _checked(selection: Selection, settings: Settings, code: str, task: tuple[int, list[Case]], steps: Steps) -> Tally:
    """In a worker, since a correction cannot be taken back."""
    if code and code not in _applied:
        _applied.add(code)
        exec(code, {"__name__": __name__})
    return check_overload(selection, dataclasses.replace(settings, rounds=task[0]), task[1], steps)


def _tally(op: str, gathered: Sequence[list[Case]], settings: Settings, code: str = "") -> Tally:
    selection, tally = Selection(frozenset(), frozenset({op})), Tally()
    own = [cases for cases in gathered if selection.leads_to_overload(cases[0].call.op)]
    work = functools.partial(_checked, selection, settings, code)
    for part in in_workers(
        work, [(n, cases) for n in ((1,) if settings.dynamic else _ROUNDS) for cases in own], settings, "", no_progress
    ):
        tally.merge(part)
    return tally


def of_torch(ops: Sequence[str], settings: Settings) -> Iterator[Faults]:
    """The patch must be off."""
    all_rules()
    gathered = gather(Selection(frozenset(), frozenset(ops)), settings, Tally())
    for op in ops:
        tally = _tally(op, gathered, settings)
        findings = _best_first([each.finding for each in tally.suspects if each.otherwise is None])
        yield Faults(op, tally.calls[op], findings, functools.partial(_written_out, op, gathered, settings))


def _written_out(op: str, gathered: Sequence[list[Case]], settings: Settings) -> Correction:
    try:
        code = correction_of(op)
    except NotPortable as reason:
        return Correction(None, str(reason))
    tally = _tally(op, gathered, settings, code)
    symbolic = _tally(op, gathered, dataclasses.replace(settings, dynamic=True), code).findings
    for first in (*tally.findings, *(each for each in symbolic if each.kind in (Kind.TOO_STRICT, Kind.CRASH))):
        return Correction(None, f"one that was tried gives {first.fake} for {first.real}, in {first.case.call}")
    return Correction(
        code, f"It matches the real kernel on {tally.calls[op]:,} calls, valid and invalid, in many layouts."
    )


def of_library(ops: Sequence[str], settings: Settings) -> list[Faults]:
    tally, obstacles = Tally(), {}
    with audit.in_scratch_folder():
        audit.audit(ops, tally, settings, lambda result: obstacles.update({result.op: result.obstacle}))

    def inferred(op: str, findings: Sequence[Finding]) -> Correction:
        with quietly(), audit.in_scratch_folder():
            layout, code = suggest(findings, list(tally.examples.get(op, {}).values()))
        return Correction(code, "It was inferred from real calls, and holds on others." if code else layout)

    found = {op: _best_first([each for each in tally.findings if each.op == op]) for op in ops}
    return [
        Faults(op, tally.calls[op], own, functools.partial(inferred, op, own), obstacles[op])
        for op, own in found.items()
    ]
