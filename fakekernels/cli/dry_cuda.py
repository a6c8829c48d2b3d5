"""`fakekernels dry-cuda`, and the other commands' `--device dry-cuda`."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

from fakekernels import dry_cuda
from fakekernels.check.user.watch.program import Program
from fakekernels.cli import memory
from fakekernels.dry_cuda import state
from fakekernels.dry_cuda.machine import Machine
from fakekernels.errors import UsageError

DRY_CUDA = "dry-cuda"
_LETTING_THROUGH = "write", "network", "unprotected"
Execute = Callable[[argparse.Namespace], int]


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the machine of a dry run").add_argument
    add(
        "--capability", metavar="X.Y", help=f"such as 8.0 for an A100 (default: {dry_cuda.DEFAULT_CAPABILITY}, an H100)"
    )
    add("--gpus", type=int, metavar="N", help="how many it has (default: 1, or one a rank and at most 8)")
    add("--memory", metavar="SIZE", help="of each GPU (default: 80GiB)")
    add("--world-size", type=int, metavar="N", help="run as one of that many ranks, as if under torchrun")
    add("--rank", type=int, metavar="N", help="which one (default: 0)")


def add_protection_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--write", action="append", default=[], metavar="DIR", help="let a dry program change the files in DIR")
    add("--network", action="store_true", help="let a dry program reach servers")
    add("--unprotected", action="store_true", help="let a dry program do anything, as where it cannot be protected")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_machine_options(parser)
    add_protection_options(parser)
    memory.add_arguments(parser)
    parser.add_argument("--patch", action="store_true", help="turn the rules on, as `import fakekernels` would")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="script.py [ARGS...]")


def execute(arguments: argparse.Namespace) -> int:
    program = Program.of(arguments.script, arguments.module and [*arguments.module, *arguments.script])
    machine, files = Machine.of(**_given(arguments)), memory.files_of(arguments)
    if machine.world_size and program.target in ("torch.distributed.run", "torch.distributed.launch"):
        raise UsageError("--world-size takes torchrun's place; name the script that torchrun would start")
    options = _options(arguments, machine) | {"patch": arguments.patch}
    argv = ["-m" if program.is_module else "--", program.target, *program.args]
    if arguments.memory_report or files:
        return memory.run_and_report(argv, machine, options, files)
    return dry_cuda.replace_process(argv, **options)


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in Machine._fields if (value := getattr(arguments, name)) is not None}


def _announce(machine: Machine) -> None:
    print(
        f"fakekernels: dry run of CUDA as {machine}: no kernel runs, and computed values mean nothing", file=sys.stderr
    )


def _options(arguments: argparse.Namespace, machine: Machine) -> dict[str, Any]:
    options: dict[str, Any] = machine._asdict() | {name: getattr(arguments, name) for name in _LETTING_THROUGH}
    dry_cuda.environment(**options)  # Any refusal comes before the notice.
    _announce(machine)
    return options


def _needed_machine(arguments: argparse.Namespace, runs_program: bool) -> Machine | None:
    """If another process must do the work: the stand-ins are loaded before torch. The device becomes torch's name."""
    is_dry, given, running_as = arguments.device == DRY_CUDA, _given(arguments), state.machine()
    for name in () if is_dry else given:
        raise UsageError(f"--{name.replace('_', '-')} goes with --device {DRY_CUDA}")
    for name in (name for name in _LETTING_THROUGH if getattr(arguments, name, None) and not (is_dry and runs_program)):
        raise UsageError(f"--{name} goes with a program and --device {DRY_CUDA}")
    if is_dry:
        arguments.device = "cuda"
        if (wanted := Machine.of(**(running_as._asdict() if running_as else {}) | given)) != running_as:
            return wanted
    if running_as:
        _announce(running_as)
    return None


def options_for_program(arguments: argparse.Namespace) -> dict[str, Any] | None:
    """Those of `dry_cuda.environment`, if the user's code needs a dry process."""
    machine = _needed_machine(arguments, True)
    return _options(arguments, machine) if machine else None


def dry_if_asked(execute: Execute) -> Execute:
    """For a command that runs only torch's samples. It writes nothing but its outputs, and so needs no protection."""

    @functools.wraps(execute)
    def dry(arguments: argparse.Namespace) -> int:
        if (machine := _needed_machine(arguments, False)) is None:
            return execute(arguments)
        start = dry_cuda.replace_process if arguments.owns_process else dry_cuda.launch
        return start(["-m", "fakekernels", *arguments.words], **machine._asdict(), unprotected=True)

    return dry
