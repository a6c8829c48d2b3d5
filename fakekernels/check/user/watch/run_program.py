"""Runs a user's script or module as `python` would."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.spool import Spool
from fakekernels.check.user.watch.calls import Watch
from fakekernels.check.user.watch.children import watching_children
from fakekernels.check.user.watch.program import Program
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from fakekernels.errors import UsageError

_SECONDS_FOR_THREADS = 10
# A program's globals live until the exit, as under Python: collected sooner, an open file may lose its buffer.
_kept: list[object] = []


def run_watched(
    program: Program, spool: Spool, dynamic: bool, namespaces: Collection[str] = (), records: bool = False
) -> int:
    """Its exit status. The verdicts go to `spool`. A traceback is printed as Python would print it."""
    watch = Watch(dynamic=dynamic, namespaces=namespaces, record=(lambda *both: spool.send(both)) if records else None)
    watch.send, process, threads = spool.send, os.getpid(), threading.enumerate()
    sys.path.insert(0, program.folder)
    with _streams_restored(), watching_children(watch, spool, records), seeing_everything(watch), watch:
        status = _execute(program)
        if os.getpid() != process:  # The program has forked. Its child must not report.
            _flush()
            os._exit(status)
        if left := _join_threads(threads):
            spool.send(Tally(mishaps=[f"thread {each} outlived the check" for each in left]))
    watch.process = None
    return status


def _execute(program: Program) -> int:
    sys.argv = [program.target, *program.args]
    try:
        if program.is_module:
            _kept.append(runpy.run_module(program.target, run_name="__main__", alter_sys=True))
        else:
            _kept.append(runpy.run_path(program.target, run_name="__main__"))
    except SystemExit as stop:
        _kept.append(stop)
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:
        _kept.append(frames := error.__traceback__)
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
        except SystemExit as stop:
            raise UsageError(f"cannot import {name}: it calls sys.exit({stop.code!r})") from None
        except Exception as error:
            raise UsageError(f"cannot import {name}: {error}") from None
