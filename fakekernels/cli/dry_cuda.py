"""`fakekernels dry-cuda`, and the other commands' `--device dry-cuda`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from fakekernels import dry_cuda
from fakekernels.check.drivers.program import Program
from fakekernels.cli import options
from fakekernels.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_capability_option(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> NoReturn:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    capability = arguments.capability or dry_cuda.DEFAULT_CAPABILITY
    dry_cuda.environment(capability)  # Any refusal comes before the notice.
    print(f"fakekernels: {dry_cuda.notice(capability)}", file=sys.stderr)
    dry_cuda.replace_process(["-m" if program.is_module else "--", program.target, *program.args], capability)


def run_dry_if_asked(arguments: argparse.Namespace, argv: Sequence[str] | None) -> int | None:
    """The command's status, if another process had to run it: the stand-ins must be loaded before torch."""
    if "device" not in arguments:
        return None
    if arguments.device == options.DRY_CUDA:
        capability = arguments.capability or dry_cuda.capability() or dry_cuda.DEFAULT_CAPABILITY
        if capability != dry_cuda.capability():
            if argv is None:
                dry_cuda.replace_process(["-m", "fakekernels", *sys.argv[1:]], capability)
            return dry_cuda.launch(["-m", "fakekernels", *argv], capability)
        arguments.device = "cuda"
    elif arguments.capability:
        raise UsageError(f"--capability goes with --device {options.DRY_CUDA}")
    if running_as := dry_cuda.capability():
        print(f"fakekernels: {dry_cuda.notice(running_as)}", file=sys.stderr)
    return None
