"""The table of an audit."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fakekernels.check.model.tally import Tally
from fakekernels.check.model.text import markdown_text
from fakekernels.check.model.verdict import Kind, NotRun
from fakekernels.check.user.report import Fault

RIGHT, WRONG, NO_FAKE, NOT_REACHED = STATUSES = "right", "wrong", "no fake", "not reached"
COLUMNS = "operator", "status", "calls", "details"


class Row(NamedTuple):
    op: str
    status: str
    calls: int
    details: str
    faults: list[Fault]


def rows_of(
    ops: Sequence[str],
    tally: Tally,
    obstacles: Mapping[str, str],
    faults: Sequence[Fault],
    known: Collection[tuple[str, str]],
) -> list[Row]:
    """`obstacles` has each operator whose audit is done. `known` has the kinds that the baseline excuses."""
    rows = []
    for op in ops:
        own = [each for each in faults if each.op == op]
        kinds = dict.fromkeys(each.kind + " (in the baseline)" * ((op, each.kind) in known) for each in own)
        if own:
            status = NO_FAKE if any(each.kind == Kind.MISSING for each in own) else WRONG
            details = ", ".join(kinds) + "; a fake is suggested" * bool(own[0].suggestion)
        elif op not in obstacles:
            status, details = NOT_REACHED, "the audit has not come to it"
        elif tally.calls[op]:
            status, details = RIGHT, ""
        else:
            reasons = [each.reason for each in tally.verdicts if each.op == op and each.status == NotRun.status]
            status, details = (
                NOT_REACHED,
                obstacles.get(op) or next(iter(reasons), "its example is refused when repeated"),
            )
        rows.append(Row(op, status, tally.calls[op], details, own))
    return rows


def summary_of(rows: Sequence[Row]) -> str:
    counts = Counter(row.status for row in rows)
    return f"{len(rows)} operators: " + ", ".join(f"{counts[status]} {status}" for status in STATUSES) + "."


def as_json(rows: Sequence[Row], lost: Sequence[str], **details: Any) -> dict[str, Any]:
    operators = [
        {"op": op, "status": status, "calls": calls, "details": text, "findings": list(map(dataclasses.asdict, faults))}
        for op, status, calls, text, faults in rows
    ]
    return {"format": "fakekernels-audit", "version": 1, **details, "operators": operators, "lost": list(lost)}


def as_markdown(rows: Sequence[Row], title: str, unchecked: Sequence[str]) -> str:
    lines = [f"# {markdown_text(title)}", "", summary_of(rows)]
    lines += [markdown_text(f"Not a pass. {each}.") for each in unchecked]
    lines += ["", f"| {' | '.join(COLUMNS)} |", "|---|---|--:|---|"]
    lines += ["| " + " | ".join(markdown_text(str(cell)) for cell in row[:4]) + " |" for row in rows]
    for fault in (each for row in rows for each in row.faults):
        # Indented, so that no text within can end the block.
        lines += ["", f"## {markdown_text(f'{fault.op}: {fault.kind}')}", ""]
        lines += [f"    {line}".rstrip() for line in str(fault).splitlines()]
    return "\n".join(lines) + "\n"
