"""`fakekernels audit`."""

from __future__ import annotations

import argparse
import functools
import sys
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import torch

from fakekernels.check.model.settings import Settings, judge_of, usable_cores
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.spool import Spool, temporary_spool
from fakekernels.check.storage.recording import Reader
from fakekernels.check.user import audit
from fakekernels.check.user import audit_table as table
from fakekernels.check.user.report import Fault, as_faults, explained
from fakekernels.check.user.watch.children import gathered
from fakekernels.check.user.watch.program import Program
from fakekernels.check.user.watch.run_program import import_all, run_watched
from fakekernels.check.verdicts.status import require_calls, status_of
from fakekernels.cli import display, options
from fakekernels.cli.dry_cuda import DRY_CUDA, add_machine_options, add_protection_options
from fakekernels.cli.watching import Listener

_WIDEST_DETAILS = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="NAME", help="a namespace, such as mine, or a glob, such as 'mine::quant*'"
    )
    options.add_import_option(parser)
    parser.add_argument("--recording", action="append", default=[], metavar="FILE", help="take calls from a recording")
    options.add_fake_options(parser)
    parser.add_argument("--device", choices=["cpu", DRY_CUDA], default="cpu", help="where the real kernels run")
    add_machine_options(parser)
    add_protection_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="decides the search and the variants (default: 0)")
    parser.add_argument("--jobs", type=options.positive, default=usable_cores(), help="worker processes")
    options.add_baseline_options(parser)
    parser.add_argument("--brief", action="store_true", help="show only the table")
    parser.add_argument("--json", metavar="FILE", help="also write everything to FILE; - for standard output alone")
    parser.add_argument("--markdown", metavar="FILE", help="likewise, as Markdown")
    parser.add_argument("--script", nargs=argparse.REMAINDER, help="take calls from this script; its arguments follow")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="likewise for a module, such as pytest")


class _Plan(NamedTuple):
    ops: list[str]
    label: str
    judge: str


class _Audit(Listener):
    """Keeps the report files up to date, so that a run that is killed leaves what it has found."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__(options.baseline_of(arguments))
        self.arguments, self.outputs = arguments, (options.Output(arguments.json), options.Output(arguments.markdown))
        self.plan = _Plan([], arguments.device, "")
        self.obstacles: dict[str, str] = {}

    def hear(self, message: Any) -> None:
        if isinstance(message, _Plan):
            self.plan = message
            display.say(f"Auditing {len(message.ops)} operators", sys.stderr)
        elif isinstance(message, audit.Audited):
            self.tally.merge(message.tally)
            self.obstacles[message.op] = message.obstacle
            (row,) = self.rows([message.op])
            verb, details = "has" if row.status == table.NO_FAKE else "is", row.details[:_WIDEST_DETAILS]
            count = f"[{len(self.obstacles)}/{len(self.plan.ops)}]"
            self._progress(f"{count} {row.op} {verb} {row.status}{details and ': '}{details}")
        else:
            super().hear(message)
        if isinstance(message, Fault):
            self._progress(f"Explained the {message.kind} fault of {message.op}")

    def _progress(self, line: str) -> None:
        if any(each.is_file for each in self.outputs):
            self.write(["The audit has not come to its end"], is_final=False)
        display.say(line, sys.stderr)

    def rows(self, ops: Sequence[str]) -> list[table.Row]:
        found = [each for each in self.tally.findings_by_pattern if each.op in ops]
        new = {(each.op, each.kind.value) for each in found if not self.baseline.lists(each)}
        known = {(each.op, each.kind.value) for each in found} - new
        return table.rows_of(ops, self.tally, self.obstacles, as_faults(self.tally, self.faults), known)

    @property
    def title(self) -> str:
        return f"Audit of {', '.join(self.arguments.names)} with torch {torch.__version__}, on {self.plan.label}"

    def write(self, unchecked: Sequence[str], is_final: bool) -> None:
        rows, (as_json, as_markdown) = self.rows(self.plan.ops), self.outputs
        details = {"torch": str(torch.__version__), "device": self.arguments.device, "judge": self.plan.judge}
        if as_json and (is_final or as_json.is_file):
            as_json.write_json(table.as_json(rows, self.tally.mishaps, **details, unchecked=unchecked))
        if as_markdown and (is_final or as_markdown.is_file):
            as_markdown.write(table.as_markdown(rows, self.title, unchecked))


def execute(arguments: argparse.Namespace) -> int:
    audit.namespaces_of(arguments.names)
    is_program = arguments.script is not None or arguments.module is not None
    program = Program.of(arguments.script, arguments.module) if is_program else None
    heard = _Audit(arguments)
    with temporary_spool() as spool:
        exit_status = heard.follow(functools.partial(_job, program), arguments, spool)
    tally, ops = heard.tally, heard.plan.ops
    tally.drop(lambda finding: bool(ops) and finding.op not in ops)
    for name in arguments.names:
        hint = ", so nothing was checked of it; --script or -m gives it calls" * bool(heard.obstacles)
        require_calls(tally, name, functools.partial(audit.is_named, name=name), hint)
    if exit_status and not tally.gaps:
        tally.gaps.append(f"The program exited with status {exit_status}, so calls may be missing")
    status = status_of(tally, not all(map(heard.baseline.excuses, tally.findings_by_pattern)), exit_status)
    if ops:
        heard.write(status.causes, is_final=True)
        if "-" not in (arguments.json, arguments.markdown):
            _show(heard.title, heard.rows(ops), tally, arguments.brief)
    for note in heard.settle_baseline():
        display.say(note, sys.stderr)
    return display.concluded(status)


def _job(program: Program | None, arguments: argparse.Namespace, spool: Spool) -> int:
    settings = Settings(device=arguments.device, dynamic=arguments.dynamic, seed=arguments.seed, jobs=arguments.jobs)
    namespaces, readers = audit.namespaces_of(arguments.names), [Reader(path) for path in arguments.recording]
    with options.fakes_chosen(arguments), redirect_stdout(sys.stderr):
        import_all(arguments.modules)
        imports = [*arguments.modules, *audit.load_namespaces(namespaces, may_import=not program)]
        status = run_watched(program, spool, settings.dynamic, namespaces) if program else 0
        if status == 130:
            raise KeyboardInterrupt
        imports += audit.load_namespaces(namespaces)
        ops, tally = audit.operators_of(arguments.names), gathered(spool, Tally())
        for reader in readers:
            audit.harvest_recording(reader, namespaces, settings.device, tally)
        spool.send(_Plan(ops, settings.label, judge_of(settings.device_type)))
        with audit.in_scratch_folder():
            audit.audit(ops, tally, settings, spool.send)
            tally.drop(lambda finding: finding.op not in ops)
            for fault in explained(tally, settings.jobs, imports):
                spool.send(fault)
    return status


def _show(title: str, rows: Sequence[table.Row], tally: Tally, is_brief: bool) -> None:
    for fault in () if is_brief else (each for row in rows for each in row.faults):
        display.say(f"{fault}\n")
    display.say(f"{title}\n")
    display.table(table.COLUMNS, [[*row[:3], textwrap.shorten(row.details, _WIDEST_DETAILS)] for row in rows])
    display.mishaps(tally)
    display.say(f"\n{table.summary_of(rows)}")
