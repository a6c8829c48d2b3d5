"""`fakekernels replay`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys

import torch

from fakekernels.check.drivers.replay import replay
from fakekernels.check.storage.recording import Reader
from fakekernels.cli import display, options
from fakekernels.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording")
    options.add_fake_options(parser)
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import what defines your operators",
    )


def show_skipped(reader: Reader) -> None:
    for reason, count in sorted(reader.skipped.items()):
        display.say(f"Skipped {count:,} calls of {reader.path}: {reason}")


def execute(arguments: argparse.Namespace) -> int:
    sys.path.insert(0, os.getcwd())
    for name in arguments.modules:
        try:
            importlib.import_module(name)
        except (ImportError, TypeError, ValueError) as error:
            raise UsageError(f"cannot import {name}: {error}") from None
    reader = Reader(arguments.file)
    with options.fakes_chosen(arguments):
        tally = replay(reader, dynamic=arguments.dynamic)
    display.findings(tally, with_repros=False)
    display.say(f"Recorded with {reader.build}; replayed on torch {torch.__version__}\n")
    display.summary({display.fakes_name(arguments.stock): tally})
    show_skipped(reader)
    if not tally.calls:
        raise UsageError(f"{arguments.file} holds no call that can be replayed; --import loads custom operators")
    return bool(tally.findings)
