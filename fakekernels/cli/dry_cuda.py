"""`fakekernels dry-cuda`, and the other commands' `--device dry-cuda`."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from fakekernels import dry_cuda
from fakekernels.check.user.watch.program import Program
from fakekernels.errors import UsageError

DRY_CUDA = "dry-cuda"
_LETTING_THROUGH = "write", "network", "unprotected"
Execute = Callable[[argparse.Namespace], int]


def add_capability_option(parser: argparse.ArgumentParser) -> None:
    meaning = "the compute capability of a dry run, such as 8.0 for an A100"
    parser.add_argument(
        "--capability", metavar="X.Y", help=f"{meaning} (default: {dry_cuda.DEFAULT_CAPABILITY}, an H100)"
    )


def add_protection_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--write", action="append", default=[], metavar="DIR", help="let a dry program change the files in DIR")
    add("--network", action="store_true", help="let a dry program reach servers")
    add("--unprotected", action="store_true", help="let a dry program do anything, as where it cannot be protected")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_capability_option(parser)
    add_protection_options(parser)
    parser.add_argument("--patch", action="store_true", help="turn the rules on, as `import fakekernels` would")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> NoReturn:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    options = _options(arguments, arguments.capability or dry_cuda.DEFAULT_CAPABILITY) | {"patch": arguments.patch}
    dry_cuda.replace_process(["-m" if program.is_module else "--", program.target, *program.args], **options)


def _options(arguments: argparse.Namespace, capability: str) -> dict[str, Any]:
    options: dict[str, Any] = {"capability": capability} | {name: getattr(arguments, name) for name in _LETTING_THROUGH}
    dry_cuda.environment(**options)  # Any refusal comes before the notice.
    print(f"fakekernels: {dry_cuda.notice(capability)}", file=sys.stderr)
    return options


def _needed_capability(arguments: argparse.Namespace, runs_program: bool) -> str | None:
    """If another process must do the work: the stand-ins are loaded before torch. The device becomes torch's name."""
    is_dry = arguments.device == DRY_CUDA
    if arguments.capability and not is_dry:
        raise UsageError(f"--capability goes with --device {DRY_CUDA}")
    for name in (name for name in _LETTING_THROUGH if getattr(arguments, name, None) and not (is_dry and runs_program)):
        raise UsageError(f"--{name} goes with a program and --device {DRY_CUDA}")
    running_as = dry_cuda.capability()
    if is_dry:
        arguments.device = "cuda"
        if (wanted := arguments.capability or running_as or dry_cuda.DEFAULT_CAPABILITY) != running_as:
            return str(wanted)
    if running_as:
        print(f"fakekernels: {dry_cuda.notice(running_as)}", file=sys.stderr)
    return None


def options_for_program(arguments: argparse.Namespace) -> dict[str, Any] | None:
    """Those of `dry_cuda.environment`, if the user's code needs a dry process."""
    capability = _needed_capability(arguments, True)
    return _options(arguments, capability) if capability else None


def dry_if_asked(execute: Execute) -> Execute:
    """For a command that runs only torch's samples. It writes nothing but its outputs, and so needs no protection."""

    @functools.wraps(execute)
    def dry(arguments: argparse.Namespace) -> int:
        if (capability := _needed_capability(arguments, False)) is None:
            return execute(arguments)
        start = dry_cuda.replace_process if arguments.owns_process else dry_cuda.launch
        return start(["-m", "fakekernels", *arguments.words], capability, unprotected=True)

    return dry
