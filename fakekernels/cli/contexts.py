"""`fakekernels check --contexts`."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import Any

import torch

from fakekernels.check.model.settings import Settings, judge_of
from fakekernels.check.model.tally import Tally
from fakekernels.check.sweep.contexts.crossing import Results, sweep_contexts
from fakekernels.check.sweep.contexts.programs import CONTEXTS
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display, options
from fakekernels.errors import UsageError
from fakekernels.hooks.patch import is_enabled

_OTHER_MODES = ("stock", "compare", "compile", "dynamic", "update_evidence")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "hold the patch against stock where a call is in a branch, a DTensor, an export and so on"
    parser.add_argument("--contexts", action="store_true", help=meaning)
    parser.add_argument("--only", action="append", choices=CONTEXTS, metavar="CONTEXT", help="one of those contexts")


def execute(arguments: argparse.Namespace) -> int:
    if clash := next((name for name in _OTHER_MODES if getattr(arguments, name)), None):
        raise UsageError(f"--contexts is a check of its own; leave out --{clash.replace('_', '-')}")
    if not is_enabled():
        raise UsageError("--contexts judges our rules, which are off")
    all_settings, output = options.sweep_settings(arguments, 1), options.Output(arguments.json)
    names = list(dict.fromkeys(arguments.only or CONTEXTS))
    results = sweep_contexts(arguments.globs, all_settings, names, arguments.sample, display.progress)
    counts = _counts(results, names)
    if output:
        output.write_json(_as_json(results, counts, all_settings[0]))
    if arguments.json != "-":
        for regression in results.regressions:
            display.say(f"{regression}\n")
        display.say(f"torch {torch.__version__}, {all_settings[0].label}, {len(results.overloads):,} overloads\n")
        rows = ([name, *each.values()] for name, each in counts.items())
        display.table(["context", "tried", "not run by eager", "unlike eager", "worse than stock"], rows)
    untried = [f"No call was tried in the context {name}" for name in arguments.only or () if not results.tried[name]]
    return display.concluded(status_of(Tally(calls=results.tried, unmet=untried), bool(results.regressions)))


def _counts(results: Results, names: list[str]) -> dict[str, dict[str, int]]:
    worse = Counter(each.context for each in results.regressions)
    columns = {"tried": results.tried, "not_eager": results.not_eager, "wrong": results.wrong, "worse": worse}
    return {name: {label: column[name] for label, column in columns.items()} for name in names}


def _as_json(results: Results, counts: dict[str, dict[str, int]], settings: Settings) -> dict[str, Any]:
    return {
        "format": "fakekernels-contexts",
        "version": 1,
        "torch": str(torch.__version__),
        "device": settings.device,
        "judge": judge_of(settings.device_type),
        "seed": settings.seed,
        "overloads": sorted(results.overloads),
        "contexts": counts,
        "regressions": [{**each._asdict(), "call": str(each.call)} for each in results.regressions],
    }
