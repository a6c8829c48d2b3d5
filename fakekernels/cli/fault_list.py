"""`fakekernels list`."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fakekernels import evidence, target, versions
from fakekernels.check.model.text import near_names
from fakekernels.check.storage import fault_list
from fakekernels.check.sweep.full_runs import update_fault_list, update_symbolic_faults
from fakekernels.check.sweep.selection import known_overloads
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display, options
from fakekernels.cli.dry_cuda import DRY_CUDA, add_machine_options, dry_if_asked
from fakekernels.cli.hooks import list_hooks
from fakekernels.cli.upstream import list_upstream
from fakekernels.errors import UsageError
from fakekernels.evidence import Platform, Row
from fakekernels.kernels.catalogue import all_rules, rule_for
from fakekernels.schemas import matches_overload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="aten overloads (default: all)")
    parser.add_argument("--device", choices=("cpu", "cuda", DRY_CUDA), default="cpu", help="whose list (default: cpu)")
    add_machine_options(parser)
    parser.add_argument("--open", action="store_true", help="only what is still wrong, or that compile does not use")
    parser.add_argument("--summary", action="store_true", help="stock beside patched, for each measured torch version")
    parser.add_argument("--rules", action="store_true", help="every rule, with its source and its evidence")
    parser.add_argument("--hooks", action="store_true", help="every edit of torch, and the workarounds for its bugs")
    parser.add_argument("--upstream", action="store_true", help="judge each entry of PyTorch's own lists of exemptions")
    parser.add_argument("--from", dest="checkout", metavar="DIR", help="with --upstream: read them from this checkout")
    parser.add_argument("--update", action="store_true", help="measure the installed torch, and rewrite its entries")
    parser.add_argument("--compile", action="store_true", help="with --update: measure Inductor's entries")
    parser.add_argument("--dynamic", action="store_true", help="with --update: measure what only symbolic sizes show")


@dry_if_asked
def execute(arguments: argparse.Namespace) -> int:
    if arguments.compile and not arguments.update:
        raise UsageError("--compile goes with --update")
    if arguments.dynamic and (arguments.compile or not arguments.update):
        raise UsageError("--dynamic goes with --update, and not with --compile")
    if arguments.checkout is not None and not arguments.upstream:
        raise UsageError("--from goes with --upstream")
    if arguments.upstream:
        if arguments.hooks or arguments.rules or arguments.open or arguments.summary or arguments.update:
            raise UsageError("--upstream takes globs, --device and --from, and no other option")
        return list_upstream(arguments.globs, arguments.checkout, options.present_device(arguments.device))
    if arguments.hooks:
        if arguments.globs or arguments.rules or arguments.open or arguments.summary or arguments.update:
            raise UsageError("--hooks takes no glob and no other option")
        list_hooks()
        return 0
    if arguments.rules:
        if arguments.open or arguments.summary or arguments.update:
            raise UsageError("--rules takes globs, and no other option")
        _list_rules(arguments.globs)
        return 0
    if not arguments.update:
        _list_entries(arguments)
        return 0
    device = options.present_device(arguments.device)
    if arguments.dynamic:
        tally = update_symbolic_faults(arguments.globs, device, display.progress)
    else:
        tally = update_fault_list(arguments.globs, arguments.compile, device, display.progress)
    _list_entries(arguments)
    return display.concluded(status_of(tally, has_findings=False))


def _list_entries(arguments: argparse.Namespace) -> None:
    everything = [each for each in fault_list.load() if each.device == arguments.device]
    if arguments.summary:
        _summarise([each for each in everything if not each.is_symbolic])
        return
    measured = sorted({each.torch for each in everything}, key=_distance)
    if measured[0] != fault_list.installed_version():
        display.say(
            f"torch {fault_list.installed_version()} has not been measured; this is the list for {measured[0]}.\n"
        )
    entries = fault_list.for_this_build(everything, measured[0], arguments.device)
    if arguments.globs and not arguments.update:
        _matching(arguments.globs, known_overloads(), "aten overload")
        entries = [each for each in entries if any(matches_overload(each.op, glob) for glob in arguments.globs)]
    still_open = [each for each in entries if each.status == fault_list.OPEN]
    unused = [each for each in entries if each.status == fault_list.GRAPH_BREAK] if arguments.open else []
    shown = still_open + unused if arguments.open or arguments.update else sorted(entries, key=lambda each: each.status)
    display.table(
        ["overload", "backend", "faults", "status", "judge", "reason"],
        _with_judges(shown, measured[0], arguments.device),
    )
    count = Counter(each.status for each in entries)
    display.say(f"\ntorch {measured[0]}: {count[fault_list.FIXED]} entries fixed, {len(still_open)} open.")
    if breaks := count[fault_list.GRAPH_BREAK]:
        display.say(f"{breaks} more are right on fake tensors, but torch.compile breaks the graph there.")


def _distance(version: str) -> tuple[int, ...]:
    return tuple(abs(one - other) for one, other in zip(versions.minor_version(version), versions.TORCH, strict=True))


def _matching(globs: Sequence[str], known: Collection[str], what: str) -> set[str]:
    for glob in globs:
        if not any(matches_overload(op, glob) for op in known):
            raise UsageError(f"{glob!r} matches no {what}.{near_names(glob, known)}")
    return {op for op in known if any(matches_overload(op, glob) for glob in globs or ["*"])}


def _with_judges(entries: Sequence[fault_list.Entry], version: str, device: str) -> Iterator[list[str]]:
    platform = Platform.of(target.current(device))._replace(release=versions.minor_version(version))
    checked = evidence.best(platform)
    for each in entries:
        if each.op in checked:
            where, row = checked[each.op]
            judge = row.judge if where.release == platform.release else f"{row.judge}, on {where.torch}"
        else:
            judge = evidence.FROM_SOURCE if rule_for(each.op, platform.device) else "no rule"
        yield [each.op, each.backend, each.kinds, each.status, judge, each.reason or _why_unused(each)]


def _why_unused(entry: fault_list.Entry) -> str:
    if entry.status != fault_list.GRAPH_BREAK:
        return ""
    rule = rule_for(entry.op, entry.device)
    return (rule.why_not_compiled if rule else "") or "Dynamo breaks the graph at this operator, as on stock."


def _list_rules(globs: Sequence[str]) -> None:
    rules = sorted(all_rules(), key=lambda rule: (rule.op, rule.device))
    wanted = _matching(globs, {rule.op for rule in rules}, "rule")
    checked = {device: evidence.best(Platform.of(target.current(device))) for device in {rule.device for rule in rules}}
    rows = []
    for rule in (rule for rule in rules if rule.op in wanted):
        where, row = checked[rule.device].get(rule.op, (None, Row(rule.op, evidence.FROM_SOURCE, 0, 0, 0, 0)))
        checked_on = f"{where.torch} {where.fft} {where.linalg}" if where else ""
        rows.append([rule.op, rule.device, rule.source, row.judge, checked_on, *row[2:]])
    display.table(
        ["overload", "device", "source", "judge", "checked on", "matched", "exempt", "not run", "wrong"], rows
    )
    judges = ", ".join(f"{count:,} {judge}" for judge, count in Counter(row[3] for row in rows).most_common())
    display.say(f"\n{len(rows):,} rules: {judges}.")


def _summarise(entries: Sequence[fault_list.Entry]) -> None:
    rows = []
    for version, compiled in sorted({(each.torch, each.is_compiled) for each in entries}):
        own = [each for each in entries if each.torch == version and each.is_compiled == compiled]
        rows.append([version, "compiled" if compiled else "fake", *fault_list.summary(own)])
    columns = "misplaced in stock", "when patched", "any fault in stock", "when patched", "graph breaks"
    display.table(["torch", "results", *columns], rows)
    display.say("\nMisplaced: functional overloads that are wrong in a size, dtype or addressing stride.")
