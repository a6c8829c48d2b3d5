"""`fakekernels run`."""

from __future__ import annotations

import argparse
import functools
import sys

from fakekernels.check.drivers.explore import explore_example
from fakekernels.check.drivers.program import Program
from fakekernels.check.drivers.watch import Watch
from fakekernels.check.model.settings import usable_cores
from fakekernels.check.model.tally import Tally
from fakekernels.check.reporting.coverage import inductor_fallbacks
from fakekernels.check.reporting.report import Report
from fakekernels.check.runners.isolation import in_parallel
from fakekernels.cli import display, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fake_options(parser)
    parser.add_argument("--device", choices=[options.DRY_CUDA], help="run a CUDA program with no GPU")
    options.add_capability_option(parser)
    parser.add_argument("--variants", action="store_true", help="also try custom operators in other layouts and sizes")
    parser.add_argument(
        "--namespace", dest="namespaces", action="append", default=[], metavar="NAME", help="check only its operators"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> int:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    with options.fakes_chosen(arguments):
        status = program.run(watch := Watch(dynamic=arguments.dynamic, namespaces=arguments.namespaces))
        examples = watch.tally.all_examples() if arguments.variants else []
        work = functools.partial(explore_example, dynamic=watch.dynamic, namespaces=watch.namespaces)
        parts = in_parallel(work, examples, "cpu", usable_cores())
        for part in display.progress(parts, len(examples), "Trying variants"):
            watch.tally.merge(part)
        report = report_on(watch.tally)
    return status or (not report.ok if report.calls or report.findings else 2)


def report_on(tally: Tally) -> Report:
    """On standard error, so that the program's own output stays whole."""
    display.say(f"\nfakekernels, with {display.fakes_name(False)} fakes:\n\n{(report := Report.of(tally))}", sys.stderr)
    listed = inductor_fallbacks()
    fallbacks = sorted(op for op in tally.calls if op in listed or not op.startswith(("aten.", "prims.", "prim.")))
    display.say(
        f"Inductor fallbacks among its {len(tally.calls)} operators: {', '.join(fallbacks) or 'none'}", sys.stderr
    )
    return report
