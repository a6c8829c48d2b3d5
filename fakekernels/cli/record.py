"""`fakekernels record`."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from collections.abc import Sequence

from fakekernels.check.drivers.measure import measure
from fakekernels.check.drivers.program import Program
from fakekernels.check.drivers.watch import Watch
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.storage.recording import Build, Writer, writing
from fakekernels.cli import display, options, run
from fakekernels.errors import UsageError


class _ProgramFailed(Exception):
    """Leaves the old recording in place."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="OpInfo names or aten overloads (default: all)")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the recording to write")
    options.add_sweep_options(parser)
    parser.add_argument("--script", nargs=argparse.REMAINDER, help="record this script instead; its arguments follow")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="likewise for a module")


def execute(arguments: argparse.Namespace) -> int:
    all_settings = [dataclasses.replace(each, record=True) for each in options.sweep_settings(arguments)]
    is_program = arguments.script is not None or arguments.module is not None
    if is_program and arguments.globs:
        raise UsageError("record takes either globs or a program, not both")
    program = Program.of(arguments.script, arguments.module) if is_program else None
    if (
        program
        and program.file
        and os.path.exists(arguments.output)
        and os.path.samefile(program.file, arguments.output)
    ):
        raise UsageError(f"{arguments.output} is the program itself; name another file with -o")
    if arguments.output.endswith(".py") and os.path.exists(arguments.output):
        raise UsageError(f"{arguments.output} is Python source, and would be lost; name another file with -o")
    try:
        with writing(arguments.output, Build.current(arguments.device)) as writer:
            tally = (
                _record_program(program, arguments, writer)
                if program
                else _record_samples(arguments, all_settings, writer)
            )
    except _ProgramFailed as failure:
        display.say(f"fakekernels record: the program failed, so {arguments.output} was not written", sys.stderr)
        return int(failure.args[0])
    left_out = f"; {writer.left_out} calls were beyond the format's limits" if writer.left_out else ""
    display.say(f"\nRecorded {writer.count:,} calls in {arguments.output}{left_out}.", sys.stderr)
    return bool(tally.findings)


def _record_program(program: Program, arguments: argparse.Namespace, writer: Writer) -> Tally:
    with options.fakes_chosen(arguments):
        status = program.run(watch := Watch(dynamic=arguments.dynamic, record=writer.add))
        run.report_on(watch.tally)
    if status:
        raise _ProgramFailed(status)
    return watch.tally


def _record_samples(arguments: argparse.Namespace, all_settings: Sequence[Settings], writer: Writer) -> Tally:
    stock = all_settings[0].stock
    (tally,) = measure(arguments.globs, all_settings, [stock], compiled=False, progress=display.progress)
    for _, (call, outcome) in sorted(tally.records.items()):
        writer.add(call, outcome)
    display.findings(tally)
    display.summary({display.fakes_name(stock): tally})
    display.mishaps(tally)
    return tally
