"""The options that several commands share."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from contextlib import nullcontext
from typing import Any

import torch

from fakekernels.check.model.settings import Settings, usable_cores
from fakekernels.check.model.text import near_names
from fakekernels.check.storage.baseline import Baseline
from fakekernels.cli.dry_cuda import DRY_CUDA, add_machine_options
from fakekernels.errors import UsageError
from fakekernels.evidence.files import is_stream, replacing, require_writable
from fakekernels.hooks.patch import disabled, is_enabled

DTYPE_NAMES = "float32 float64 float16 bfloat16 complex64 complex128 int64 int32 int16 int8 uint8 bool".split()  # noqa: SIM905


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a positive whole number, got {text!r}")
    return int(text)


def _dtypes(text: str) -> list[torch.dtype]:
    names = [name.strip().removeprefix("torch.") for name in text.split(",")]
    for name in names:
        if name not in DTYPE_NAMES:
            raise argparse.ArgumentTypeError(f"unknown dtype {name!r}.{near_names(name, DTYPE_NAMES)}")
    return [getattr(torch, name) for name in names]


def add_fake_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stock", action="store_true", help="check stock torch's fakes, without our rules")
    parser.add_argument("--dynamic", action="store_true", help="give the fakes symbolic sizes")


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    add_fake_options(parser)
    parser.add_argument("--device", default="cpu", help=f"where the real kernels run, or {DRY_CUDA} (default: cpu)")
    add_machine_options(parser)
    parser.add_argument("--dtype", type=_dtypes, action="extend", help="one or several, with commas (default: float32)")
    parser.add_argument("--seed", type=int, default=0, help="decides the samples and their variants (default: 0)")
    parser.add_argument("--rounds", type=positive, help="tries of each layout variant and error probe an overload")
    parser.add_argument("--jobs", type=positive, default=usable_cores(), help="worker processes (default: one a core)")


def add_baseline_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", metavar="FILE", help="findings listed in FILE do not count")
    parser.add_argument("--update-baseline", action="store_true", help="add this run's findings to the baseline")


def baseline_of(arguments: argparse.Namespace) -> Baseline:
    if arguments.update_baseline and not arguments.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    return Baseline(arguments.baseline, arguments.update_baseline)


def add_import_option(parser: argparse.ArgumentParser) -> None:
    meaning = "first import what defines your operators"
    parser.add_argument("--import", dest="modules", action="append", default=[], metavar="MODULE", help=meaning)


def add_evidence_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--update-evidence", action="store_true", help="renew the evidence of the rules checked")


def check_evidence_option(arguments: argparse.Namespace) -> None:
    if arguments.update_evidence and (arguments.stock or not is_enabled()):
        raise UsageError("--update-evidence needs our rules, which are off")


def _devices_of(kind: str) -> list[str]:
    module: Any = getattr(torch, kind, None)  # Each backend has a module, such as `torch.cuda`.
    if not (hasattr(module, "device_count") and hasattr(module, "is_available") and module.is_available()):
        return []
    return [kind, *(f"{kind}:{index}" for index in range(module.device_count()))]


def present_device(name: str) -> str:
    if name == "cpu":  # Asking CUDA would spoil it for forked workers.
        return name
    kinds = {"cuda", "mps", "xpu", name.partition(":")[0]} - {"cpu", "accelerator"}
    present = ["cpu", *(device for kind in kinds for device in _devices_of(kind))]
    if name not in present:
        near = near_names(name, {"cpu", "cuda", "mps", DRY_CUDA} - {name})
        near = near or (f" {DRY_CUDA} needs no GPU." if name.startswith("cuda") else "")
        raise UsageError(f"device {name!r} is not present here; present: {', '.join(sorted(present))}.{near}")
    return name


def sweep_settings(arguments: argparse.Namespace, rounds: int = Settings.rounds) -> list[Settings]:
    """One for each dtype."""
    device, stock = present_device(arguments.device), arguments.stock or not is_enabled()
    common = Settings(
        stock, device, torch.float32, arguments.dynamic, arguments.seed, arguments.rounds or rounds, arguments.jobs
    )
    return [dataclasses.replace(common, dtype=dtype) for dtype in dict.fromkeys(arguments.dtype or [torch.float32])]


def fakes_chosen(arguments: argparse.Namespace) -> Any:
    """A context in which the fakes are stock's if that was asked for."""
    return disabled() if arguments.stock else nullcontext()


class Output:
    """A report's file, which is tried at once so that a bad path costs no run. "-" is standard output."""

    def __init__(self, path: str | None) -> None:
        self.path = path
        self.is_file = path is not None and path != "-" and not is_stream(path)
        if path is not None and self.is_file:
            require_writable(path)

    def __bool__(self) -> bool:
        return self.path is not None

    def write(self, text: str) -> None:
        with nullcontext(sys.stdout) if self.path == "-" else replacing(str(self.path)) as file:
            file.write(text)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1) + "\n")
