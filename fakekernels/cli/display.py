"""Progress bars, tables and findings on the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from fakekernels.check.model.findings import Tally
from fakekernels.check.model.text import plain_text
from fakekernels.check.storage.fault_list import Entry, excuse
from fakekernels.check.verdicts.compare import Kind
from fakekernels.hooks.patch import is_enabled

_MOST_MISHAPS_SHOWN = 5
_LAYOUT_FAULTS = set(Kind) - {
    Kind.TOO_LENIENT,
    Kind.TOO_STRICT,
    Kind.ERROR_TYPE,
    Kind.MISSING,
    Kind.LOST_GUARD,
    Kind.ADDED_GUARD,
    Kind.GRAPH_BREAK,
}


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


def counts(tally: Tally) -> dict[str, int]:
    def overloads(*kinds: Kind) -> int:
        return len({finding.op for finding in tally.findings if finding.kind in kinds})

    return {
        "calls checked": tally.calls.total(),
        "calls wrong": tally.wrong.total(),
        "overloads checked": len(+tally.calls),
        "overloads wrong": overloads(*Kind),
        "  in metadata or values": overloads(*_LAYOUT_FAULTS),
        "  too lenient": overloads(Kind.TOO_LENIENT),
        "  too strict": overloads(Kind.TOO_STRICT),
        "  in exception type": overloads(Kind.ERROR_TYPE),
        "  without a fake": overloads(Kind.MISSING),
        "  in guards": overloads(Kind.LOST_GUARD, Kind.ADDED_GUARD),
        "  worse than stock": len({finding.op for finding in tally.findings if finding.regression}),
        "overloads that break the graph": len(tally.not_captured | tally.breaking),
    }


def value_counts(tally: Tally) -> dict[str, int]:
    return {
        "calls with the right values": tally.values["same"],
        "calls with wrong values": tally.values["misread"],
        "calls uninformative for values": tally.values["uninformative"],
        "calls random or uninitialised": tally.values["undetermined"],
        "calls that only data decides": tally.data_dependent,
        "probes that eager runs unchecked": tally.unchecked,
        "traces tried at other sizes": tally.reuses,
    }


def summary(sides: Mapping[str, Tally], file: Any = None) -> None:
    columns = [counts(tally) | value_counts(tally) for tally in sides.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    table(["", *sides], [row for index, row in enumerate(rows) if index < 4 or any(row[1:])], file)


def findings(tally: Tally, *, with_repros: bool = True, listed: Sequence[Entry] = (), file: Any = None) -> None:
    for finding in tally.findings:
        say(f"{finding}\n  from  {finding.case.origin}, {finding.case.variant}; {finding.calls} such calls", file)
        if entry := excuse(finding, listed):
            say(f"  open  {entry.reason}", file)
        say(f"\n# Repro\n{finding.repro}" if with_repros else "", file)


def mishaps(tally: Tally, file: Any = None) -> None:
    if tally.not_captured:
        say(f"\nNot compiled, as Dynamo breaks the graph there: {', '.join(sorted(tally.not_captured))}", file)
    if tally.mishaps:
        say(f"\n{len(tally.mishaps)} samples or probes were lost (--json lists all):", file)
        for mishap in sorted(tally.mishaps)[:_MOST_MISHAPS_SHOWN]:
            say(f"  {textwrap.shorten(mishap, 200)}", file)


def fakes_name(stock: bool) -> str:
    return "stock" if stock or not is_enabled() else "patched"
