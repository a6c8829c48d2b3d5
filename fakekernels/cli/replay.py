"""`fakekernels replay`."""

from __future__ import annotations

import argparse
from collections import defaultdict

import torch

from fakekernels.check.model.settings import usable_cores
from fakekernels.check.model.tally import Tally
from fakekernels.check.recordings.replay import replay
from fakekernels.check.runners.spool import temporary_spool
from fakekernels.check.runners.supervisor import Place, supervise
from fakekernels.check.storage.evidence import update_evidence
from fakekernels.check.storage.recording import Reader
from fakekernels.check.user.watch.run_program import import_all
from fakekernels.check.verdicts.status import status_of
from fakekernels.cli import display, options
from fakekernels.errors import UsageError
from fakekernels.evidence import Platform


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="one recording or several")
    options.add_fake_options(parser)
    options.add_evidence_option(parser)
    options.add_import_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    options.check_evidence_option(arguments)
    if not arguments.modules:
        return _replay_all(arguments)
    with temporary_spool() as spool:  # An import may end the process.
        ending = supervise(lambda _: _replay_all(arguments), spool, Place(arguments.owns_process), lambda _: None)
    if ending.cause:
        return display.concluded(status_of(Tally(gaps=[ending.cause]), program=ending.status))
    return ending.status


def _replay_all(arguments: argparse.Namespace) -> int:
    import_all(arguments.modules)
    readers = [Reader(path) for path in dict.fromkeys(arguments.files)]
    by_platform: dict[tuple[Platform, str], Tally] = defaultdict(Tally)
    for reader in readers:
        platform = Platform.of(reader.build.as_target())
        if arguments.update_evidence and (platform.fft, platform.linalg) != (reader.build.fft, reader.build.linalg):
            raise UsageError(f"{reader.path} was made with libraries that no rule models: {reader.build}")
        by_platform[platform, reader.build.judge].merge(_replay(reader, arguments))
    if arguments.update_evidence:
        for (platform, judge), tally in by_platform.items():
            display.renewed(update_evidence(tally, platform, judge), platform)
    total = Tally()
    for tally in by_platform.values():
        total.merge(tally)
    return display.concluded(status_of(total))


def _replay(reader: Reader, arguments: argparse.Namespace) -> Tally:
    with options.fakes_chosen(arguments):
        tally = replay(reader, dynamic=arguments.dynamic, jobs=usable_cores())
    display.findings(tally, with_repros=False)
    display.say(f"Recorded with {reader.build}; replayed on torch {torch.__version__}\n")
    display.summary({display.fakes_name(arguments.stock): tally})
    display.say()
    if not tally.calls:
        tally.unmet.append(f"{reader.path} holds no call that can be replayed")
    return tally
