"""The command line. Exit status 0 means clean, 1 findings, and 2 bad usage."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from fakekernels.check.model.text import plain_text
from fakekernels.cli.dry_cuda import run_dry_if_asked
from fakekernels.errors import UsageError
from fakekernels.versions import VERSION

_COMMANDS = {
    "check": "hold fake kernels against the real ones, on PyTorch's OpInfo samples and our own",
    "list": "show the fake-incorrect list for the installed torch, or the rules and their evidence",
    "coverage": "verify the fake kernel of each Inductor fallback",
    "run": "check every call that a program makes",
    "audit": "check every custom operator of a library, with or without examples",
    "dry-cuda": "run a CUDA program with no GPU, for its metadata alone",
    "record": "save real kernels' outcomes to a file, and check them",
    "replay": "hold the fake kernels against a recording",
    "diff": "show what differs between two recordings",
}
_MODULES = {"list": "fault_list", "dry-cuda": "dry_cuda"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fakekernels", description="Stride-correct fake kernels for PyTorch.")
    parser.add_argument("--version", action="version", version=f"fakekernels {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        module = importlib.import_module(f"fakekernels.cli.{_MODULES.get(name, name)}")
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status = run_dry_if_asked(arguments, argv)
        return int(arguments.execute(arguments)) if status is None else status
    except UsageError as error:
        print(f"fakekernels {arguments.command}: {plain_text(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("fakekernels: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
