"""Turns a tally into evidence."""

from __future__ import annotations

from collections import Counter, defaultdict

from fakekernels import evidence
from fakekernels.check.model.tally import CALLS, Tally
from fakekernels.check.model.verdict import Exempt, Match, Mismatch, NotRun
from fakekernels.evidence import Platform, Row
from fakekernels.hooks.patch import active_rules
from fakekernels.kernels.catalogue import rule_for


def rows_of(tally: Tally, device: str, judge: str) -> list[Row]:
    """One for each rule of the device that is switched on, and that a call was run on."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each, count in tally.verdicts.items():
        if each.unit == CALLS and each.device == device:
            counts[each.op][each.status] += count
    return [
        Row(op, judge, own[Match.status], own[Exempt.status], own[NotRun.status], own[Mismatch.status])
        for op, own in counts.items()
        if own.total() > own[NotRun.status] and op in active_rules() and rule_for(op, device)
    ]


def update_evidence(tally: Tally, platform: Platform, judge: str = evidence.REAL) -> int:
    """The number of rows renewed."""
    if rows := rows_of(tally, platform.device, judge):
        evidence.renew(platform, rows)
    return len(rows)
