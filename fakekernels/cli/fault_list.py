"""`fakekernels list`."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence

from fakekernels import versions
from fakekernels.check.drivers.sweep import Settings
from fakekernels.check.model.text import near_names
from fakekernels.check.reporting.reach import aten_overloads
from fakekernels.check.storage import fault_list
from fakekernels.cli import check, display
from fakekernels.errors import UsageError
from fakekernels.hooks.patch import enable
from fakekernels.schemas import matches_overload

_MISPLACED = {"size", "stride", "dtype"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="aten overloads (default: all)")
    parser.add_argument("--open", action="store_true", help="only what is still wrong with the rules on")
    parser.add_argument("--summary", action="store_true", help="stock beside patched, for each measured torch version")
    parser.add_argument("--update", action="store_true", help="measure the installed torch, and rewrite its entries")
    parser.add_argument("--compile", action="store_true", help="with --update: measure Inductor's entries")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.compile and not arguments.update:
        raise UsageError("--compile goes with --update")
    if arguments.update:
        _update(arguments.globs, arguments.compile)
    everything = fault_list.load()
    if arguments.summary:
        _summarise(everything)
        return 0
    measured = sorted({each.torch for each in everything}, key=_distance)
    if measured[0] != fault_list.installed_version():
        display.say(
            f"torch {fault_list.installed_version()} has not been measured; this is the list for {measured[0]}.\n"
        )
    entries = fault_list.for_this_build(everything, measured[0])
    if arguments.globs and not arguments.update:
        for glob in arguments.globs:
            if not any(matches_overload(op, glob) for op in aten_overloads()):
                raise UsageError(f"{glob!r} matches no aten overload.{near_names(glob, aten_overloads())}")
        entries = [each for each in entries if any(matches_overload(each.op, glob) for glob in arguments.globs)]
    still_open = [each for each in entries if each.status == fault_list.OPEN]
    shown = still_open if arguments.open or arguments.update else sorted(entries, key=lambda each: each.status)
    display.table(["overload", "backend", "faults", "status", "reason"], ([*each[:2], *each[3:]] for each in shown))
    count = Counter(each.status for each in entries)
    display.say(f"\ntorch {measured[0]}: {count[fault_list.FIXED]} entries fixed, {len(still_open)} open.")
    if breaks := count[fault_list.GRAPH_BREAK]:
        display.say(f"{breaks} more are right on fake tensors, but torch.compile breaks the graph there.")
    return 0


def _distance(version: str) -> tuple[int, ...]:
    return tuple(abs(one - other) for one, other in zip(versions.minor_version(version), versions.TORCH, strict=True))


def _update(globs: Sequence[str], compiled: bool) -> None:
    enable()
    settings = Settings(rounds=1) if compiled else Settings()
    stock, patched = check.measure(globs, [settings], [True, False], compiled)
    known = fault_list.load()
    fresh = fault_list.measured(stock, patched, known, compiled)
    checked = {*stock.calls, *patched.calls, *patched.not_captured}
    fault_list.save(fault_list.updated(known, fresh, checked, compiled))


def _summarise(entries: Sequence[fault_list.Entry]) -> None:
    rows = []
    for version, compiled in sorted({(each.torch, each.backend == fault_list.INDUCTOR) for each in entries}):
        own = [each for each in entries if each.torch == version and (each.backend == fault_list.INDUCTOR) == compiled]
        misplaced = [
            each for each in own if _MISPLACED & set(each.kinds.split(",")) and fault_list.is_functional(each.op)
        ]
        groups = (
            misplaced,
            _having(misplaced, fault_list.OPEN),
            own,
            _having(own, fault_list.OPEN),
            _having(own, fault_list.GRAPH_BREAK),
        )
        rows.append(
            [version, "compiled" if compiled else "fake", *(len({each.op for each in group}) for group in groups)]
        )
    columns = "misplaced in stock", "when patched", "any fault in stock", "when patched", "graph breaks"
    display.table(["torch", "results", *columns], rows)
    display.say("\nMisplaced: functional overloads that are wrong in a size, dtype or addressing stride.")


def _having(entries: Sequence[fault_list.Entry], status: str) -> list[fault_list.Entry]:
    return [each for each in entries if each.status == status]
