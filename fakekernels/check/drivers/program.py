"""Runs a user's script or module as `python` would."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from fakekernels.check.drivers.scope import seeing_everything
from fakekernels.check.drivers.watch import Watch
from fakekernels.errors import UsageError

_SECONDS_FOR_THREADS = 10


class Program(NamedTuple):
    target: str
    args: Sequence[str]
    is_module: bool

    @classmethod
    def of(cls, script: Sequence[str] | None, module: Sequence[str] | None) -> Program:
        words = list(module if module is not None else script or ())
        words = words[1:] if words[:1] == ["--"] else words
        if not words:
            raise UsageError("needs a script, or -m and a module")
        program = cls(words[0], words[1:], module is not None)
        if not program.is_module and not os.path.exists(program.target):
            raise UsageError(f"there is no script {program.target}")
        # Only the top package is looked for: finding a submodule would run its parents, unwatched.
        sys.path.insert(0, os.getcwd() if program.is_module else os.path.dirname(os.path.abspath(program.target)))
        if program.is_module and not (
            words[0].partition(".")[0] and importlib.util.find_spec(words[0].partition(".")[0])
        ):
            raise UsageError(f"there is no module {program.target}")
        return program

    def run(self, watch: Watch) -> int:
        """Its exit status. A traceback is printed as Python would print it."""
        process, threads = os.getpid(), threading.enumerate()
        with _streams_restored(), seeing_everything(watch), watch:
            status = self._execute()
            if os.getpid() != process:  # The program has forked. Its child must not report, or write our files.
                _flush()
                os._exit(status)
            watch.tally.mishaps += [f"thread {each} outlived the check" for each in _join_threads(threads)]
        watch.process = None
        return status

    @property
    def file(self) -> str | None:
        if not self.is_module:
            return self.target
        return getattr(importlib.util.find_spec(self.target.partition(".")[0]), "origin", None)

    def _execute(self) -> int:
        sys.argv = [self.target, *self.args]
        try:
            if self.is_module:
                runpy.run_module(self.target, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(self.target, run_name="__main__")
        except SystemExit as stop:
            if stop.code is None or isinstance(stop.code, int):
                return stop.code or 0
            print(stop.code, file=sys.stderr)
            return 1
        except (Exception, KeyboardInterrupt) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 130 if isinstance(error, KeyboardInterrupt) else 1
        return 0


def _join_threads(earlier: Collection[threading.Thread]) -> list[str]:
    """As Python does at exit. An idle executor's thread would never end, so the wait is short. Names those left."""
    deadline = time.monotonic() + _SECONDS_FOR_THREADS
    threads = [each for each in threading.enumerate() if each not in earlier and not each.daemon]
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return [each.name for each in threads if each.is_alive()]


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


@contextmanager
def _streams_restored() -> Iterator[None]:
    """A program may close or redirect them, and we have a report to print."""
    streams, copies = {"stdout": sys.stdout, "stderr": sys.stderr}, {1: os.dup(1), 2: os.dup(2)}
    try:
        yield
    finally:
        _flush()
        for (name, stream), (descriptor, copy) in zip(streams.items(), copies.items(), strict=True):
            with suppress(OSError):
                os.dup2(copy, descriptor)
                os.close(copy)
            setattr(sys, name, open(descriptor, "w", closefd=False) if stream.closed else stream)  # noqa: SIM115


def import_all(names: Sequence[str]) -> None:
    """Modules that define custom operators, which may lie in the current folder."""
    sys.path.insert(0, os.getcwd())
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            raise UsageError(f"cannot import {name}: {error}") from None
