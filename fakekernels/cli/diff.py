"""`fakekernels diff`."""

from __future__ import annotations

import argparse
from collections import Counter

from fakekernels.check.model.tally import Tally
from fakekernels.check.recordings.diff import diff
from fakekernels.check.storage.recording import Reader
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the earlier recording")
    parser.add_argument("new", metavar="NEW", help="the later one")


def execute(arguments: argparse.Namespace) -> int:
    old, new = Reader(arguments.old), Reader(arguments.new)
    changes = diff(old, new)
    display.say(f"old: {old.build}\nnew: {new.build}\n")
    for (op, kind), change in sorted(changes.by_overload.items()):
        display.say(f"{op}: {kind} in {change.where}, in {change.calls:,} calls such as")
        display.say(f"  call  {change.call}\n  old   {change.old}\n  new   {change.new}\n")
    for reader in (old, new):
        for reason, count in sorted(reader.skipped.items()):
            display.say(f"Skipped {count:,} calls of {reader.path}: {reason}")
    changed = len({op for op, _ in changes.by_overload})
    display.say(f"{changed} overloads changed, among {changes.compared:,} calls in both recordings.")
    display.say(f"{changes.only_old:,} calls are only in the old one, and {changes.only_new:,} only in the new one.")
    tally = Tally(calls=Counter(compared=changes.compared))
    if not changes.compared:
        tally.unmet.append("The recordings share no call; make both with the same globs, seed, dtype and device")
    return display.concluded(status_of(tally, bool(changed)))
