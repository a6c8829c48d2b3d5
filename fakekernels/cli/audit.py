"""`fakekernels audit`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout

import torch

from fakekernels.check.drivers.audit import audit, harvest_recording, in_scratch_folder, load_namespaces
from fakekernels.check.drivers.program import Program, import_all
from fakekernels.check.drivers.watch import OUR_ERROR, Watch
from fakekernels.check.model.settings import Settings, judge_of, usable_cores
from fakekernels.check.model.tally import Tally
from fakekernels.check.reporting import audit as table
from fakekernels.check.reporting.report import explained
from fakekernels.check.storage.baseline import open_baseline, save_baseline
from fakekernels.check.storage.recording import Reader
from fakekernels.cli import display, options
from fakekernels.errors import UsageError

_WIDEST_DETAILS = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("namespaces", nargs="+", metavar="NAMESPACE", help="such as torchvision, for torchvision::nms")
    options.add_import_option(parser)
    parser.add_argument("--recording", action="append", default=[], metavar="FILE", help="take calls from a recording")
    options.add_fake_options(parser)
    parser.add_argument("--device", choices=["cpu", options.DRY_CUDA], default="cpu", help="where the real kernels run")
    options.add_capability_option(parser)
    parser.add_argument("--seed", type=int, default=0, help="decides the search and the variants (default: 0)")
    parser.add_argument("--jobs", type=options.positive, default=usable_cores(), help="worker processes")
    parser.add_argument("--baseline", metavar="FILE", help="findings listed in FILE do not count")
    parser.add_argument("--update-baseline", action="store_true", help="add this run's findings to the baseline")
    parser.add_argument("--brief", action="store_true", help="show only the table")
    parser.add_argument("--json", metavar="FILE", help="also write everything to FILE; - for standard output alone")
    parser.add_argument("--markdown", metavar="FILE", help="likewise, as Markdown")
    parser.add_argument("--script", nargs=argparse.REMAINDER, help="take calls from this script; its arguments follow")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="likewise for a module, such as pytest")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.update_baseline and not arguments.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    baseline = arguments.baseline and os.path.abspath(arguments.baseline)  # A program may change the folder.
    known = open_baseline(baseline, arguments.update_baseline) if baseline else set()
    settings = Settings(device=arguments.device, dynamic=arguments.dynamic, seed=arguments.seed, jobs=arguments.jobs)
    with ExitStack() as stack:
        files = [stack.enter_context(options.optional_output(each)) for each in (arguments.json, arguments.markdown)]
        stack.enter_context(options.fakes_chosen(arguments))
        with redirect_stdout(sys.stderr):
            imports, harvested, status = _harvest(arguments, settings)
        with in_scratch_folder():
            ops, tally, obstacles = audit(arguments.namespaces, harvested, settings, display.progress)
            faults = explained(tally, settings.jobs, imports)
        rows = table.rows_of(ops, tally, obstacles, faults, known)
        title = f"Audit of {', '.join(arguments.namespaces)} with torch {torch.__version__}, on {settings.label}"
        if files[0]:
            details = {
                "torch": str(torch.__version__),
                "device": settings.device,
                "judge": judge_of(settings.device_type),
            }
            print(json.dumps(table.as_json(rows, tally.mishaps, **details), indent=1), file=files[0])
        if files[1]:
            files[1].write(table.as_markdown(rows, title))
    if "-" not in (arguments.json, arguments.markdown):
        _show(title, rows, tally, arguments.brief)
    new = {(fault.op, fault.kind) for fault in faults} - known
    if arguments.update_baseline:
        save_baseline(baseline, new)
    if all(row.status == table.NOT_REACHED for row in rows):
        raise UsageError("no operator was reached, so nothing was checked; --script or -m gives it calls")
    if status:
        display.say(f"fakekernels audit: the program exited with status {status}, so calls may be missing", sys.stderr)
    has_failed = any(each.reason == OUR_ERROR.reason for each in tally.verdicts)
    return bool(new and not arguments.update_baseline) or status or has_failed


def _harvest(arguments: argparse.Namespace, settings: Settings) -> tuple[list[str], Tally, int]:
    """The modules that define the operators, the calls that were made or recorded, and the program's exit status."""
    is_program = arguments.script is not None or arguments.module is not None
    program = Program.of(arguments.script, arguments.module) if is_program else None
    readers = [Reader(path) for path in arguments.recording]
    import_all(arguments.modules)
    imports = [*arguments.modules, *load_namespaces(arguments.namespaces, may_import=not program)]
    watch = Watch(dynamic=settings.dynamic, namespaces=arguments.namespaces)
    status = program.run(watch) if program else 0
    imports += load_namespaces(arguments.namespaces)
    for reader in readers:
        harvest_recording(reader, arguments.namespaces, settings.device, watch.tally)
    return imports, watch.tally, status


def _show(title: str, rows: Sequence[table.Row], tally: Tally, is_brief: bool) -> None:
    for fault in () if is_brief else (each for row in rows for each in row.faults):
        display.say(f"{fault}\n")
    display.say(f"{title}\n")
    display.table(table.COLUMNS, [[*row[:3], textwrap.shorten(row.details, _WIDEST_DETAILS)] for row in rows])
    display.mishaps(tally)
    display.say(f"\n{table.summary_of(rows)}")
