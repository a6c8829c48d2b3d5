"""`fakekernels run`."""

from __future__ import annotations

import argparse
import functools
import sys

from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.settings import usable_cores
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.isolation import in_parallel
from fakekernels.check.runners.spool import Spool, temporary_spool
from fakekernels.check.storage.baseline import Baseline
from fakekernels.check.user.report import Report, explained
from fakekernels.check.user.try_variants import explore_example
from fakekernels.check.user.watch.children import gathered
from fakekernels.check.user.watch.program import Program
from fakekernels.check.user.watch.run_program import run_watched
from fakekernels.check.verdicts.status import require_namespaces, status_of
from fakekernels.cli import display, options
from fakekernels.cli.dry_cuda import DRY_CUDA, add_machine_options, add_protection_options
from fakekernels.cli.watching import Listener


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fake_options(parser)
    parser.add_argument("--device", choices=[DRY_CUDA], help="run a CUDA program with no GPU")
    add_machine_options(parser)
    add_protection_options(parser)
    options.add_baseline_options(parser)
    parser.add_argument("--variants", action="store_true", help="also try custom operators in other layouts and sizes")
    parser.add_argument(
        "--namespace", dest="namespaces", action="append", default=[], metavar="NAME", help="check only its operators"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> int:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    listener = Listener(options.baseline_of(arguments))
    with temporary_spool() as spool:
        status = listener.follow(functools.partial(_job, program, listener.baseline), arguments, spool)
    require_namespaces(listener.tally, arguments.namespaces)
    return report(listener, arguments, status)


def _job(program: Program, baseline: Baseline, arguments: argparse.Namespace, spool: Spool) -> int:
    with options.fakes_chosen(arguments):
        status = run_watched(program, spool, arguments.dynamic, arguments.namespaces)
        tally = gathered(spool, Tally())
        examples = tally.all_examples() if arguments.variants and status != 130 else []
        for op in {each.case.call.op for each in examples if not is_defined(each.case.call.op)}:
            spool.send(Tally(gaps=[f"No variant of {op} was checked: only a child process has defined it"]))
        examples = [each for each in examples if is_defined(each.case.call.op)]
        work = functools.partial(explore_example, dynamic=arguments.dynamic, namespaces=arguments.namespaces)
        for part in display.progress(
            in_parallel(work, examples, "cpu", usable_cores()), len(examples), "Trying variants"
        ):
            spool.send(part)
        explain(gathered(spool, tally), baseline, spool)
    return status


def explain(tally: Tally, baseline: Baseline, spool: Spool) -> None:
    tally.drop(baseline.excuses)
    for fault in explained(tally):
        spool.send(fault)


def report(listener: Listener, arguments: argparse.Namespace, status: int) -> int:
    """On standard error, so that the program's own output stays whole."""
    tally, notes = listener.tally, listener.settle_baseline()
    if excused := sorted({each.op for each in tally.findings_by_pattern if listener.baseline.excuses(each)}):
        notes.insert(0, f"In the baseline: findings in {', '.join(excused)}")
    tally.drop(listener.baseline.excuses)
    text = Report.of(tally, notes, listener.faults)
    display.say(f"\nfakekernels, with {display.fakes_name(arguments.stock)} fakes:\n\n{text}", sys.stderr)
    listed = inductor_fallbacks()
    fallbacks = sorted(op for op in tally.calls if op in listed or not op.startswith(("aten.", "prims.", "prim.")))
    display.say(
        f"Inductor fallbacks among its {len(tally.calls)} operators: {', '.join(fallbacks) or 'none'}", sys.stderr
    )
    return status_of(tally, program=status).code
