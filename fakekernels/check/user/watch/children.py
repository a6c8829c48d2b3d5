"""Extends a watch to the processes that a program forks or starts, such as a DataLoader's workers."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fakekernels import compat, startup
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.spool import Spool
from fakekernels.check.user.watch.calls import Watch
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.patch import disable, is_enabled

_SETTINGS = "watch.json"
_own_watch = ExitStack()  # That of a process which was started by a watched one.


@contextmanager
def watching_children(watch: Watch, spool: Spool, records: bool = False) -> Iterator[None]:
    """They send a tally for each call that they check, and with `records` also the call and its outcome."""
    settings = {"dynamic": watch.dynamic, "namespaces": [*watch.namespaces], "records": records, "on": is_enabled()}
    Path(spool.folder, _SETTINGS).write_text(json.dumps(settings), encoding="utf-8")
    edits = Edits()
    try:
        edits.set_attribute(watch, "send_from_forks", spool.send)
        for name, value in startup.with_hook({startup.WATCH: spool.folder}).items():
            edits.on_undo(_set_variable, name, os.environ.get(name))
            os.environ[name] = value
        yield
    finally:
        edits.undo()


def gathered(spool: Spool, tally: Tally) -> Tally:
    """`tally`, with the verdicts that have come since the spool was last read."""
    for message in spool.receive():
        if isinstance(message, Tally):
            tally.merge(message)
    tally.gaps += spool.gaps()
    return tally


@contextmanager
def children_unwatched() -> Iterator[None]:
    """For those that torch starts to compile in."""
    folder = os.environ.pop(startup.WATCH, None)
    try:
        yield
    finally:
        _set_variable(startup.WATCH, folder)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def watch_this_process(folder: str) -> None:
    """Called by the start-up hook once torch is loaded. The watch lasts as long as the process."""
    if _is_our_command():
        return
    settings, spool = json.loads(Path(folder, _SETTINGS).read_text(encoding="utf-8")), Spool(folder)
    if not settings["on"]:
        disable()
    record = (lambda *both: spool.send(both)) if settings["records"] else None
    watch = Watch(dynamic=settings["dynamic"], namespaces=settings["namespaces"], record=record)
    watch.send = watch.send_from_forks = spool.send
    _own_watch.enter_context(seeing_everything(watch))
    compat.push_mode(watch)  # Entering it would also set flags that all threads share.
    atexit.register(setattr, watch, "process", None)  # Python takes our modules apart afterwards.


def _is_our_command() -> bool:
    """It makes wrong calls on purpose, and has its own report."""
    words = sys.orig_argv[1:3]
    return words == ["-m", "fakekernels"] or [os.path.basename(each) for each in words[:1]] == ["fakekernels"]
