"""`fakekernels dry-cuda --memory-report`. The program runs as a child, so that its exit status bears on the verdict."""

from __future__ import annotations

import argparse
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import torch

from fakekernels import dry_cuda, startup
from fakekernels.check.model.text import plain_text
from fakekernels.check.runners.supervisor import wait_for
from fakekernels.dry_cuda import memory_report
from fakekernels.dry_cuda.launcher import command
from fakekernels.dry_cuda.machine import GIB, MIB, Machine
from fakekernels.dry_cuda.memory_plot import plot
from fakekernels.dry_cuda.memory_report import DeviceReport, margin
from fakekernels.errors import UsageError
from fakekernels.evidence.files import replacing, require_writable

# By option. The suffix keeps a forgotten name from taking the script's place.
_FILES = {"snapshot": (".pickle", ".pkl"), "plot": (".svg",), "json": (".json",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--memory-report", action="store_true", help="end with each device's peak memory, and whether it fits")
    add("--memory-snapshot", metavar="FILE.pickle", help="also write torch's snapshot of the allocator")
    add("--memory-plot", metavar="FILE.svg", help="also draw memory over time")
    add("--memory-json", metavar="FILE.json", help="also write the report as JSON")


def files_of(arguments: argparse.Namespace) -> dict[str, str]:
    files = {kind: path for kind in _FILES if (path := getattr(arguments, f"memory_{kind}")) is not None}
    for kind, path in files.items():
        if not path.lower().endswith(_FILES[kind]):
            raise UsageError(f"--memory-{kind} needs a file that ends in {_FILES[kind][0]}, not {path!r}")
        require_writable(path)
    return files


def run_and_report(argv: Sequence[str], machine: Machine, options: dict[str, Any], files: dict[str, str]) -> int:
    with tempfile.TemporaryDirectory(prefix="fakekernels-memory-") as folder:
        options = {**options, "write": [*options["write"], folder]}
        variables = dry_cuda.environment(**options) | {startup.MEMORY: folder}
        code = wait_for(os.posix_spawn(sys.executable, command(argv), variables), lambda: None)
        found = list(memory_report.read_reports(folder, machine.memory, code != 0))
    reports, status = [report for report, _ in found], 128 - code if code < 0 else code
    print(_text(reports, machine, status), file=sys.stderr)
    for kind, path in files.items() if found else ():
        with replacing(path) as file:
            if kind == "snapshot":
                pickle.dump(max(found, key=lambda each: each[0].peak_reserved)[1], file.buffer)
            else:
                file.write(
                    plot(reports) if kind == "plot" else json.dumps(_document(reports, machine, status), indent=1)
                )
    return status


def _size(count: int) -> str:
    return f"{count / GIB:.2f} GiB" if count >= GIB else f"{count / MIB:.1f} MiB"


def _text(reports: Sequence[DeviceReport], machine: Machine, status: int) -> str:
    if not reports:
        return "fakekernels: no memory report. The program used no device memory, or ended without Python's exit"
    lines = ["", f"fakekernels: device memory in a dry run, with {_size(machine.memory)} a device", ""]
    for each in reports:
        process = f" of process {each.process}" * (len({other.process for other in reports}) > 1)
        reason = {
            memory_report.FITS: f"with {_size(machine.memory - each.peak_reserved)} to spare",
            memory_report.TOO_CLOSE: f"with only {_size(machine.memory - each.peak_reserved)} to spare",
            memory_report.OUT_OF_MEMORY: "though the program went on" if status == 0 else "and the program failed",
            memory_report.UNKNOWN: f"as the program failed with status {status}",
        }[each.verdict]
        peaks = f"peak {_size(each.peak_allocated)} allocated, {_size(each.peak_reserved)} reserved"
        lines += [f"cuda:{each.device}{process}: {peaks}: {each.verdict}, {reason}"]
        lines += [f"  Held when its tensors took {_size(each.lines_at)}, the most in the allocator's history:"] * bool(
            each.lines
        )
        lines += [f"  {_size(size):>12}  {plain_text(line)}" for line, size in each.lines]
    left_out = f"Left out: {', '.join(memory_report.LEFT_OUT)}."
    return "\n".join([*lines, "", f"{left_out} So it fits only with {_size(margin(machine.memory))} to spare."])


def _document(reports: Sequence[DeviceReport], machine: Machine, status: int) -> dict[str, Any]:
    devices = [
        {key: value for key, value in each._asdict().items() if key != "history"}
        | {"lines": [{"line": line, "bytes": size} for line, size in each.lines]}
        for each in reports
    ]
    details = {"torch": str(torch.__version__), "judge": "dry run", **machine._asdict(), "status": status}
    rest = {"margin": margin(machine.memory), "left_out": memory_report.LEFT_OUT, "devices": devices}
    return {"format": "fakekernels-memory", "version": 1, **details, **rest}
