"""`fakekernels report`."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from fakekernels.check.model.settings import Settings, usable_cores
from fakekernels.check.model.text import near_names
from fakekernels.check.runners.spool import Spool, temporary_spool
from fakekernels.check.runners.supervisor import Place, supervise
from fakekernels.check.sweep.selection import known_overloads
from fakekernels.check.upstream import faults, reports
from fakekernels.check.upstream.reports import Report
from fakekernels.check.upstream.scripts import name_of
from fakekernels.check.user import audit
from fakekernels.check.user.watch.run_program import import_all
from fakekernels.cli import display, options
from fakekernels.cli.dry_cuda import DRY_CUDA, add_machine_options, add_protection_options, options_for_program
from fakekernels.errors import UsageError
from fakekernels.hooks import install
from fakekernels.hooks.hook import WORKAROUND
from fakekernels.hooks.patch import disabled
from fakekernels.schemas import find_overload, glob_of, is_composite, is_custom, matches_overload, namespace_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "an overload such as aten.sort.stable, an operator, a library's such as mine::double, or a workaround"
    parser.add_argument("names", nargs="+", metavar="OPERATOR", help=meaning)
    options.add_import_option(parser)
    parser.add_argument("--device", choices=["cpu", "cuda", DRY_CUDA], default="cpu", help="where the real kernels run")
    add_machine_options(parser)
    add_protection_options(parser)
    parser.add_argument("--jobs", type=options.positive, default=usable_cores(), help="worker processes")
    parser.add_argument("-o", "--output", metavar="DIR", help="write each report's files to a new folder in DIR")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.output and Path(arguments.output).is_file():
        raise UsageError(f"{arguments.output} is a file; --output takes a folder")
    done: list[Report] = []

    def hear(message: Any) -> None:
        if isinstance(message, Report):
            done.append(message)
            _deliver(message, arguments.output)

    place = Place(arguments.owns_process, options_for_program(arguments))
    with temporary_spool() as spool:
        ending = supervise(functools.partial(_job, arguments), spool, place, hear)
    if ending.cause:
        display.say(f"fakekernels report: {ending.cause}.", sys.stderr)
    return ending.status or 2 * (bool(ending.cause) or any(each.is_inconclusive for each in done))


def _deliver(report: Report, output: str | None) -> None:
    where = ""
    if report.files and output:
        folder = _new_folder(Path(output), name_of(report.subject))
        for name, text in report.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        where = f". Written to {folder}"
    elif report.files:
        display.say(report.files["issue.md"])
    display.say(f"{report.subject}: {report.summary}{where}.", sys.stderr if report.files and not output else None)


def _new_folder(parent: Path, name: str) -> Path:
    """An earlier report may have been edited, so it stays."""
    number = 1
    while (folder := parent / (name if number == 1 else f"{name}-{number}")).exists():
        number += 1
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error.strerror}") from None
    return folder


def _overloads_of_torch(name: str, workarounds: Sequence[str]) -> list[str]:
    """Of an operator, those that a program is likeliest to call: its functional ones."""
    glob = glob_of(name)
    found = [op for op in known_overloads() if matches_overload(op, glob)]
    if found:
        return [op for op in found if not find_overload(op).name().endswith(("out", ".grad_input"))] or found
    if _is_composite(glob):
        raise UsageError(
            f"{name} is written in terms of other operators and has no fake; `fakekernels run` names those"
        )
    raise UsageError(
        f"{name!r} is no operator and no workaround.{near_names(glob, [*known_overloads(), *workarounds])}"
    )


def _is_composite(glob: str) -> bool:
    packet, _, overload = glob.removeprefix("aten.").partition(".")
    try:
        return is_composite(find_overload(f"aten.{packet}.{overload or 'default'}"))
    except (AttributeError, ValueError):
        return False


def _is_librarys(name: str) -> bool:
    glob = glob_of(name)
    is_known = any(matches_overload(op, glob) for op in known_overloads())
    return "." in glob and not is_known and not _is_composite(glob) and is_custom(f"{namespace_of(glob)}.op.default")


def _reports(arguments: argparse.Namespace) -> Iterator[Report]:
    settings = Settings(stock=True, device=options.present_device(arguments.device), jobs=arguments.jobs)
    hooks = {each.name: each for each in install.all_hooks() if each.group is WORKAROUND}
    import_all(arguments.modules)
    names = [each for each in dict.fromkeys(arguments.names) if each not in hooks]
    theirs = list(filter(_is_librarys, names))
    own = [op for name in names if name not in theirs for op in _overloads_of_torch(name, list(hooks))]
    imports = [*arguments.modules, *audit.load_namespaces(audit.namespaces_of(theirs))]
    custom = audit.operators_of(theirs)
    yield from (
        reports.of_workaround(hooks[each], settings) for each in dict.fromkeys(arguments.names) if each in hooks
    )
    for each in faults.of_torch(list(dict.fromkeys(own)), settings) if own else ():
        yield reports.of_operator(each, (), settings)
    for each in faults.of_library(custom, settings) if custom else ():
        yield reports.of_operator(each, imports, settings)


def _job(arguments: argparse.Namespace, spool: Spool) -> int:
    with disabled(), redirect_stdout(sys.stderr):
        for report in _reports(arguments):
            spool.send(report)
    return 0
