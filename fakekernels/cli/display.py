"""Progress bars, tables and findings on the terminal."""

from __future__ import annotations

import itertools
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from fakekernels.check.explain.counts import counts, verdict_counts
from fakekernels.check.explain.findings import repro_of
from fakekernels.check.model.tally import CALLS, UNITS, Tally
from fakekernels.check.model.text import plain_text
from fakekernels.check.model.verdict import STATUSES
from fakekernels.check.storage.fault_list import Entry, excuse
from fakekernels.check.verdicts.status import Status
from fakekernels.evidence import Platform
from fakekernels.evidence.places import users_copy
from fakekernels.hooks.patch import is_enabled

_MOST_MISHAPS_SHOWN = 5


def progress(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    console = Console(stderr=True)
    # Workers are forked while the bar runs, so it must have no thread of its own.
    return track(
        items, label, total, auto_refresh=False, console=console, transient=True, disable=not console.is_terminal
    )


def say(text: str = "", file: Any = None) -> None:
    print(plain_text(text), file=file)


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]], file: Any = None) -> None:
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        is_numeric = all(isinstance(row[index], int) for row in rows)
        result.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else plain_text(cell)) for cell in row))
    console = Console(file=file)
    if not console.is_terminal:  # A log keeps each row on one line.
        console.width = 400
    with console.capture() as captured:
        console.print(result)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), file=file)


def summary(sides: Mapping[str, Tally], file: Any = None) -> None:
    columns = [counts(tally) for tally in sides.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    table(["", *sides], [row for index, row in enumerate(rows) if index < 4 or any(row[1:])], file)
    say(file=file)
    verdicts(sides, file)


def verdicts(sides: Mapping[str, Tally], file: Any = None) -> None:
    columns = [verdict_counts(tally) for tally in sides.values()]
    rows = []
    for unit, status in itertools.product(UNITS, STATUSES):
        cells = [column[unit][status] for column in columns]
        if unit == CALLS or any(cells):
            rows.append([f"{unit}: {status}", *(sum(cell.values()) for cell in cells)])
            rows += [
                [f"  {reason}", *(cell.get(reason, 0) for cell in cells)] for reason in sorted(set().union(*cells))
            ]
    table(["verdict", *sides], rows, file)


def findings(tally: Tally, *, with_repros: bool = True, listed: Sequence[Entry] = (), file: Any = None) -> None:
    for finding in tally.findings:
        say(f"{finding}\n  from  {finding.case.origin}, {finding.case.variant}; {finding.calls} such calls", file)
        if entry := excuse(finding, listed):
            say(f"  open  {entry.reason}", file)
        say(f"\n# Repro\n{repro_of(finding)}" if with_repros else "", file)


def mishaps(tally: Tally, file: Any = None) -> None:
    if tally.not_captured:
        say(f"\nNot compiled, as Dynamo breaks the graph there: {', '.join(sorted(tally.not_captured))}", file)
    if tally.mishaps:
        say(f"\n{len(tally.mishaps)} samples or probes were lost (--json lists all):", file)
        for mishap in sorted(tally.mishaps)[:_MOST_MISHAPS_SHOWN]:
            say(f"  {textwrap.shorten(mishap, 200)}", file)


def concluded(status: Status) -> int:
    for cause in status.causes:
        say(f"Not a pass. {cause}.", sys.stderr)
    return status.code


def wrong_overloads(name: str, tally: Tally) -> None:
    kinds = defaultdict(list)
    for finding in tally.findings:
        kinds[finding.op].append(finding.kind.value)
    if kinds:
        say()
        table([f"wrong on {name}", "faults"], ([op, ", ".join(dict.fromkeys(own))] for op, own in kinds.items()))


def fakes_name(stock: bool) -> str:
    return "stock" if stock or not is_enabled() else "patched"


def renewed(rows: int, platform: Platform) -> None:
    """On standard error, as standard output may hold JSON."""
    where = f"in {users_copy(platform.path)}" if rows else f"as no call reached a rule for {platform.device}"
    say(f"Renewed the evidence of {rows:,} rules, {where}", sys.stderr)
