"""`fakekernels coverage`."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import torch

from fakekernels.check.explain.counts import verdict_counts
from fakekernels.check.model.settings import judge_of
from fakekernels.check.model.text import markdown_text
from fakekernels.check.sweep import coverage
from fakekernels.check.sweep.coverage import Fallback, Status
from fakekernels.check.sweep.full_runs import measure_fallbacks
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display, options
from fakekernels.cli.dry_cuda import dry_if_asked
from fakekernels.errors import UsageError


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 100:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a percentage from 0 to 100, got {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="overloads among the fallbacks (default: all)")
    options.add_sweep_options(parser)
    for name in ("json", "markdown"):
        parser.add_argument(
            f"--{name}", nargs="?", const="-", metavar="FILE", help="write to FILE, or to standard output"
        )
    parser.add_argument("--fail-under", type=_percentage, metavar="PERCENT", help="exit 1 if fewer are verified")


@dry_if_asked
def execute(arguments: argparse.Namespace) -> int:
    settings, *others = options.sweep_settings(arguments)
    if others:
        raise UsageError("coverage takes one --dtype")
    if arguments.json == arguments.markdown == "-":
        raise UsageError("--json and --markdown cannot both go to standard output; name a file for one")
    json_output, markdown_output = options.Output(arguments.json), options.Output(arguments.markdown)
    fallbacks, tally = measure_fallbacks(settings, arguments.globs, display.progress)
    percent = coverage.percent_verified(fallbacks)
    verdict = f"torch {torch.__version__}: {percent:.1f}% of the fallbacks that run on {settings.label} are verified."
    if json_output:
        rows = [{**each._asdict(), "status": each.status.value} for each in fallbacks]
        header = {"format": "fakekernels-coverage", "version": 1, "torch": str(torch.__version__)}
        body = {"percent_verified": percent, "fallbacks": rows, "verdicts": verdict_counts(tally)}
        json_output.write_json(header | {"judge": judge_of(settings.device_type)} | body)
    if markdown_output:
        markdown_output.write(as_markdown(fallbacks, verdict))
    if "-" not in (arguments.json, arguments.markdown):
        ranked = sorted(fallbacks, key=lambda each: list(Status).index(each.status))
        display.table(
            ["fallback", "status", "calls", "note"], ([op, status.value, *rest] for op, status, *rest in ranked)
        )
        display.say()
        display.verdicts({display.fakes_name(settings.stock): tally})
        display.say()
        display.table(["status", "fallbacks"], _totals(fallbacks))
        display.say(f"\n{verdict}")
    is_short = arguments.fail_under is not None and percent < arguments.fail_under
    if is_short:
        display.say(f"fakekernels coverage: {percent:.1f}% is under {arguments.fail_under:g}%", sys.stderr)
    is_wrong = arguments.fail_under is None and any(each.status is Status.WRONG for each in fallbacks)
    return display.concluded(status_of(tally, is_short or is_wrong))


def _totals(fallbacks: Sequence[Fallback]) -> list[tuple[str, int]]:
    return [(status.value, sum(each.status is status for each in fallbacks)) for status in Status]


def as_markdown(fallbacks: Sequence[Fallback], verdict: str) -> str:
    def rows(*all_cells: Sequence[Any]) -> str:
        lines = [f"| {' | '.join(markdown_text(str(cell)) for cell in cells)} |" for cells in all_cells]
        return "\n".join([lines[0], "|" + "---|" * len(all_cells[0]), *lines[1:]])

    details = rows(
        ("Fallback", "Status", "Calls", "Note"), *((op, status.value, *rest) for op, status, *rest in fallbacks)
    )
    return f"# Inductor's fallbacks\n\n{verdict}\n\n{rows(('Status', 'Fallbacks'), *_totals(fallbacks))}\n\n{details}\n"
