"""`fakekernels record`."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Iterable

from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.spool import Spool, temporary_spool
from fakekernels.check.storage.baseline import Baseline
from fakekernels.check.storage.recording import Build, writing
from fakekernels.check.sweep.full_runs import measure
from fakekernels.check.user.watch.children import gathered
from fakekernels.check.user.watch.program import Program
from fakekernels.check.user.watch.run_program import run_watched
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display, options, run
from fakekernels.cli.dry_cuda import add_protection_options, dry_if_asked
from fakekernels.cli.watching import Listener
from fakekernels.errors import UsageError
from fakekernels.evidence.files import require_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="OpInfo names or aten overloads (default: all)")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the recording to write")
    options.add_sweep_options(parser)
    add_protection_options(parser)
    parser.add_argument("--script", nargs=argparse.REMAINDER, help="record this script instead; its arguments follow")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="likewise for a module")


def execute(arguments: argparse.Namespace) -> int:
    is_program = arguments.script is not None or arguments.module is not None
    if is_program and arguments.globs:
        raise UsageError("record takes either globs or a program, not both")
    program = Program.of(arguments.script, arguments.module) if is_program else None
    if os.path.exists(arguments.output):
        if program and os.path.exists(program.file or "") and os.path.samefile(str(program.file), arguments.output):
            raise UsageError(f"{arguments.output} is the program itself; name another file with -o")
        if arguments.output.endswith(".py"):
            raise UsageError(f"{arguments.output} is Python source, and would be lost; name another file with -o")
    require_writable(arguments.output)
    return _record_program(program, arguments) if program else _record_samples(arguments)


def _save(path: str, build: Build, records: Iterable[tuple[Call, Outcome]]) -> None:
    with writing(path, build) as writer:
        for call, outcome in records:
            writer.add(call, outcome)
    left_out = f"; {writer.left_out} calls were beyond the format's limits" if writer.left_out else ""
    display.say(f"\nRecorded {writer.count:,} calls in {path}{left_out}.", sys.stderr)


def _record_program(program: Program, arguments: argparse.Namespace) -> int:
    listener = Listener(Baseline())
    with temporary_spool() as spool:
        status = listener.follow(functools.partial(_job, program), arguments, spool)
        code = run.report(listener, arguments, status)
        if status or listener.tally.gaps:
            display.say(f"fakekernels record: the program failed, so {arguments.output} was not written", sys.stderr)
        else:
            build = next(each for each in Spool(spool.folder).receive() if isinstance(each, Build))
            _save(arguments.output, build, (each for each in Spool(spool.folder).receive() if type(each) is tuple))
    return code


def _job(program: Program, arguments: argparse.Namespace, spool: Spool) -> int:
    device = options.present_device(arguments.device)
    with options.fakes_chosen(arguments):
        status = run_watched(program, spool, arguments.dynamic, records=True)
        spool.send(Build.current(device))
        run.explain(gathered(spool, Tally()), Baseline(), spool)
    return status


@dry_if_asked
def _record_samples(arguments: argparse.Namespace) -> int:
    all_settings = [dataclasses.replace(each, record=True) for each in options.sweep_settings(arguments)]
    stock, build = all_settings[0].stock, Build.current(arguments.device)
    (tally,) = measure(arguments.globs, all_settings, [stock], compiled=False, progress=display.progress)
    display.findings(tally)
    display.summary({display.fakes_name(stock): tally})
    display.mishaps(tally)
    _save(arguments.output, build, (record for _, record in sorted(tally.records.items())))
    return display.concluded(status_of(tally))
