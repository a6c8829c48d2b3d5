"""`fakekernels dry-cuda`."""

from __future__ import annotations

import argparse
import sys
from typing import NoReturn

from fakekernels import dry_cuda
from fakekernels.cli.program import Program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capability",
        default=dry_cuda.DEFAULT_CAPABILITY,
        metavar="X.Y",
        help="the GPU's compute capability, such as 8.0 for an A100 (default: %(default)s, an H100)",
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> NoReturn:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    dry_cuda.environment(arguments.capability)  # Any refusal comes before the notice.
    print(f"fakekernels: {dry_cuda.notice(arguments.capability)}", file=sys.stderr)
    dry_cuda.replace_process(["-m" if program.is_module else "--", program.target, *program.args], arguments.capability)
