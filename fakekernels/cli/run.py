"""`fakekernels run`."""

from __future__ import annotations

import argparse
import sys

from fakekernels.check.drivers.program import Program
from fakekernels.check.drivers.watch import Watch
from fakekernels.check.model.tally import Tally
from fakekernels.check.reporting.coverage import inductor_fallbacks
from fakekernels.check.reporting.report import Report
from fakekernels.cli import display, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fake_options(parser)
    parser.add_argument("--device", choices=[options.DRY_CUDA], help="run a CUDA program with no GPU")
    options.add_capability_option(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> int:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    with options.fakes_chosen(arguments):
        with Watch(dynamic=arguments.dynamic) as watch:
            status = program.run()
        report_on(watch.tally)
    return status or bool(watch.tally.findings)


def report_on(tally: Tally) -> None:
    """On standard error, so that the program's own output stays whole."""
    display.say(f"\nfakekernels, with {display.fakes_name(False)} fakes:\n\n{Report.of(tally)}", sys.stderr)
    listed = inductor_fallbacks()
    fallbacks = sorted(op for op in tally.calls if op in listed or not op.startswith(("aten.", "prims.", "prim.")))
    display.say(
        f"Inductor fallbacks among its {len(tally.calls)} operators: {', '.join(fallbacks) or 'none'}", sys.stderr
    )
