"""`fakekernels check`."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fakekernels import target
from fakekernels.check.explain.counts import counts, deferred_shares, verdict_counts
from fakekernels.check.explain.findings import as_json
from fakekernels.check.model.calls import dtype_name
from fakekernels.check.model.settings import Settings, judge_of
from fakekernels.check.model.tally import Tally
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.evidence import update_evidence
from fakekernels.check.sweep.full_runs import measure
from fakekernels.check.sweep.reach import reach
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import contexts, display, options
from fakekernels.cli.dry_cuda import dry_if_asked
from fakekernels.errors import UsageError
from fakekernels.evidence import Platform
from fakekernels.hooks.patch import enable, is_enabled

_ROUNDS_FOR_GLOBS = 12  # A few operators can be tried harder than all.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="OpInfo names or aten overloads (default: all)")
    options.add_sweep_options(parser)
    parser.add_argument("--compare", action="store_true", help="show stock's figures beside ours")
    parser.add_argument("--compile", action="store_true", help="run the calls through torch.compile and Inductor")
    contexts.add_arguments(parser)
    parser.add_argument("--sample", type=options.positive, metavar="N", help="check N overloads, drawn by the seed")
    parser.add_argument(
        "--fail-on",
        choices=("any", "unlisted", "regression"),
        default="any",
        help="exit 1 on any finding (default), on those that no open entry excuses, or on those that stock lacks",
    )
    options.add_evidence_option(parser)
    parser.add_argument("--brief", action="store_true", help="leave out the repros")
    parser.add_argument("--json", metavar="FILE", help="also write everything to FILE; - for standard output alone")


@dry_if_asked
def execute(arguments: argparse.Namespace) -> int:
    if arguments.contexts:
        return contexts.execute(arguments)
    if arguments.only:
        raise UsageError("--only names a context, and needs --contexts")
    if arguments.compare and arguments.stock:
        raise UsageError("--compare checks stock already; leave out --stock")
    if arguments.fail_on != "any" and (arguments.stock or not (is_enabled() or arguments.compare)):
        raise UsageError(f"--fail-on {arguments.fail_on} judges our rules, which are off")
    options.check_evidence_option(arguments)
    if arguments.update_evidence and arguments.compile:
        raise UsageError("evidence is of fake kernels; leave out --compile or --update-evidence")
    if arguments.compare and not is_enabled():
        enable()
    all_settings = options.sweep_settings(
        arguments, 1 if arguments.compile else _ROUNDS_FOR_GLOBS if arguments.globs else Settings.rounds
    )
    first = all_settings[0]
    sides = [True, False] if arguments.compare else [first.stock]
    output = options.Output(arguments.json)
    tallies = measure(arguments.globs, all_settings, sides, arguments.compile, arguments.sample, display.progress)
    named = dict(zip(map(display.fakes_name, sides), tallies, strict=True))
    is_whole = not (arguments.globs or arguments.sample or arguments.compile)
    reached = reach(tallies[-1], first.device) if is_whole else None
    if output:
        output.write_json(_as_json(named, all_settings, arguments.compile, reached))
    listed = [] if sides[-1] else fault_list.load()
    if arguments.json != "-":
        display.findings(tallies[-1], with_repros=not arguments.brief, listed=listed)
        dtypes = ", ".join(dtype_name(each.dtype) for each in all_settings)
        mode = f"{'symbolic' if first.dynamic else 'static'} sizes{', compiled' * arguments.compile}"
        display.say(f"torch {torch.__version__}, {first.label}, {dtypes}, {mode}, seed {first.seed}\n")
        display.summary(named)
        if arguments.compare:
            display.wrong_overloads("stock", tallies[0])
        display.mishaps(tallies[-1])
        if reached:
            _show_reach(*reached, first.device)
    if arguments.update_evidence:
        platform = Platform.of(target.current(first.device_type))
        display.renewed(update_evidence(tallies[-1], platform, judge_of(first.device_type)), platform)
    if arguments.fail_on == "unlisted":
        has_findings = not all(fault_list.excuse(each, listed) for each in tallies[-1].findings)
    else:
        has_findings = any(each.regression or arguments.fail_on == "any" for each in tallies[-1].findings)
    return display.concluded(status_of(tallies[-1], has_findings))


def _show_reach(reached: list[str], others: list[str], device: str) -> None:
    display.say(
        f"\nReached {len(reached)} of {len(reached) + len(others)} aten overloads with a {device} kernel. The others:"
    )
    names = " ".join(op.removeprefix("aten.").removesuffix(".default") for op in others)
    display.say(textwrap.fill(names, 120, initial_indent="  ", subsequent_indent="  "))


def _as_json(
    sides: Mapping[str, Tally], all_settings: Sequence[Settings], compiled: bool, reached: Any
) -> dict[str, Any]:
    *_, (name, tally) = sides.items()
    first = all_settings[0]
    return {
        "format": "fakekernels-check",
        "version": 1,
        "torch": str(torch.__version__),
        "fakes": name,
        "device": first.device,
        "judge": judge_of(first.device_type),
        "dtypes": [dtype_name(each.dtype) for each in all_settings],
        "dynamic": first.dynamic,
        "compile": compiled,
        "seed": first.seed,
        "counts": {
            side: {label.strip(): count for label, count in counts(each).items()} for side, each in sides.items()
        },
        "verdicts": {side: verdict_counts(each) for side, each in sides.items()},
        "calls": dict(sorted((+tally.calls).items())),
        "deferred": deferred_shares(tally),
        "findings": [as_json(finding) for finding in tally.findings],
        "unchecked": status_of(tally).causes,
        "lost": sorted(tally.mishaps),
        "not_captured": sorted(tally.not_captured),
        "graph_breaks": sorted(tally.breaking),
        **({"reached": reached[0], "unreached": reached[1]} if reached else {}),
    }
