"""`fakekernels list --upstream`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from fakekernels import evidence
from fakekernels.check.model.settings import Settings, judge_of
from fakekernels.check.model.text import near_names
from fakekernels.check.upstream.lists import COMPARISONS, all_lists
from fakekernels.check.upstream.verdicts import NOT_JUDGED, VERDICTS, Entry, judge
from fakekernels.cli import display
from fakekernels.errors import UsageError


def list_upstream(globs: Sequence[str], checkout: str | None, device: str) -> int:
    lists = all_lists(None if checkout is None else Path(checkout))
    entries = [Entry(each.name, name) for each in lists for name in each.entries or ()]
    for glob in globs:
        if not any(_matches(each, glob) for each in entries):
            raise UsageError(
                f"{glob!r} matches no list and no entry.{near_names(glob, {x for e in entries for x in e})}"
            )
    settings = Settings(device=device)
    chosen = [each for each in entries if any(_matches(each, glob) for glob in globs or ["*"])]
    judged = judge(chosen, settings, display.progress)
    by = "the CPU" if device == "cpu" else "a dry run" if judge_of("cuda") == evidence.DRY_RUN else "a GPU"
    display.table(
        ["list", "entry", "verdict", "judge", "reason"], ([*x.entry, x.verdict, by, x.reason] for x in judged)
    )
    display.say()
    rows = (
        [x.name, x.source, "it has no such list" if x.entries is None else COMPARISONS[x.name].value] for x in lists
    )
    display.table(["list", "read from", "comparison"], rows)
    counts = Counter(each.verdict for each in judged)
    totals = ", ".join(f"{counts[each]} {each}" for each in VERDICTS if counts[each] or each != NOT_JUDGED)
    display.say(f"\ntorch {torch.__version__}, judged by {by}: {len(judged)} entries; {totals}.")
    if counts[NOT_JUDGED]:
        display.say(f"Not a pass. {counts[NOT_JUDGED]} entries got no call.", sys.stderr)
    return 2 if counts[NOT_JUDGED] else 0


def _matches(entry: Entry, glob: str) -> bool:
    short = entry.name.removeprefix("aten.")
    return any(fnmatchcase(name, glob) for name in (*entry, short, short.removesuffix(".default")))
