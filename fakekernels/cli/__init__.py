"""The command line. Exit status 0 means clean, 1 findings, and 2 bad usage or nothing checked."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from fakekernels.check.model.text import plain_text
from fakekernels.errors import UsageError
from fakekernels.versions import VERSION

_COMMANDS = {
    "check": "hold fake kernels against the real ones, on PyTorch's OpInfo samples and our own",
    "list": "show the fake-incorrect list for the installed torch, or the rules and their evidence",
    "coverage": "verify the fake kernel of each Inductor fallback",
    "run": "check every call that a program makes",
    "audit": "check every custom operator of a library, with or without examples",
    "report": "write an issue, a test and a correction for a wrong fake, for its maintainer",
    "dry-cuda": "run a CUDA program with no GPU, for its metadata alone",
    "record": "save real kernels' outcomes to a file, and check them",
    "replay": "hold the fake kernels against a recording",
    "diff": "show what differs between two recordings",
}
_CANNOT_WRITE = errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_MODULES = {"list": "fault_list", "dry-cuda": "dry_cuda"}


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that is named is loaded: most need Dynamo, which takes seconds."""
    parser = argparse.ArgumentParser(prog="fakekernels", description="Stride-correct fake kernels for PyTorch.")
    parser.add_argument("--version", action="version", version=f"fakekernels {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if name in words[:1]:
            module = importlib.import_module(f"fakekernels.cli.{_MODULES.get(name, name)}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, the process is the command's own, and may be forked or replaced."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser(words).parse_args(words, argparse.Namespace(words=words, owns_process=argv is None))
    if argv is None:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that temporary files go.
    try:
        status = int(arguments.execute(arguments))
        sys.stdout.flush()
        return status
    except UsageError as error:
        print(f"fakekernels {arguments.command}: {plain_text(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("fakekernels: interrupted", file=sys.stderr)
        return 130
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would try again at its exit.
        if error.errno == errno.EPIPE:  # As under `| head`.
            return 141
        print(
            f"fakekernels {arguments.command}: cannot write {error.filename or 'its output'}: {error.strerror}",
            file=sys.stderr,
        )
        return 2
