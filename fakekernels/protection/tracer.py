"""The process that protected threads report their system calls to."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from . import file_calls, network
from .changed_names import ChangedNames
from .libc import ptrace
from .overlay import Overlay, failure
from .policy import Policy
from .ptrace import CONT, INTERRUPT, LISTEN, SEIZE, SYSCALL, SystemCall, event_message, forget_memories

# A protected thread speaks to the tracer by asking for access to these.
ASK, ENTER, LEAVE = (f"/proc/fakekernels/{each}" for each in ("ask", "enter", "leave"))
TRACED = frozenset({*file_calls.HANDLERS, *file_calls.ABSENT, *network.CALLS})

_STARTS, _EXEC, _SECCOMP, _STOP = (1, 2, 3), 4, 7, 128  # Events
_FOLLOWING, _ON_SECCOMP, _KILLING = 0x1F, 0x80, 0x100000  # Options
_IN_SYSTEM_CALL = 0x85
_ALL_THREADS = 0x40000000
_unless_killed = contextlib.suppress(ProcessLookupError)


class _View(NamedTuple):
    overlay: Overlay
    has_network: bool
    owner: int  # The thread that it ends with.
    outer: _View | None = None


class Tracer:
    def __init__(self, thread: int, policy: Policy, scratch: str, mirror: str, is_filtered: bool) -> None:
        """Without a filter the thread stops at every system call, but can be let go again."""
        self._thread, self._policy, self._scratch, self._is_filtered = thread, policy, scratch, is_filtered
        self._names = ChangedNames(scratch)
        overlay = Overlay(mirror, [*policy.caches, *policy.writable], self._names, None)
        for own in (scratch, mirror):
            overlay.note(own, None)
        self._views = {thread: _View(overlay, policy.network, thread)}
        self._changed: dict[int, SystemCall] = {}
        self._inside: set[int] = set()
        self._early: set[int] = set()  # New threads that have stopped before their parent has named them.
        self._is_done = False
        self.network = network.Network(scratch, self._views.keys())
        ptrace(SEIZE, thread, _FOLLOWING | (_ON_SECCOMP | _KILLING) * is_filtered)
        if not is_filtered:
            ptrace(INTERRUPT, thread)

    def run(self, at_end: Callable[[bool], None]) -> None:
        """`at_end` is told whether no thread is left. Whoever waits for the first thread hears of it only then."""
        while self._views and not self._is_done:
            stop = os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOWAIT | _ALL_THREADS)
            assert stop is not None
            if stop.si_code in (os.CLD_TRAPPED, os.CLD_STOPPED):
                with _unless_killed:
                    self._on_stop(stop.si_pid, stop.si_status >> 8, stop.si_status & 0xFF)
                continue
            self._forget(stop.si_pid)
            if stop.si_pid == self._thread or not self._views:
                at_end(not self._views)
            os.waitpid(stop.si_pid, _ALL_THREADS)

    def _forget(self, thread: int) -> None:
        forget_memories()
        self._changed.pop(thread, None)
        self._inside.discard(thread)
        self._early.discard(thread)
        view = self._views.pop(thread, None)
        while view and view.outer and view.owner == thread:
            shutil.rmtree(view.overlay.mirror, ignore_errors=True)
            view = view.outer

    def _on_stop(self, thread: int, event: int, number: int) -> None:
        if thread not in self._views:
            os.waitpid(thread, _ALL_THREADS | os.WNOHANG)
            return self._early.add(thread)
        if event == _STOP and number != signal.SIGTRAP:  # As by Ctrl-Z.
            return ptrace(LISTEN, thread)
        if event in _STARTS:
            self._views[child := event_message(thread)] = self._views[thread]
            if child in self._early:
                self._early.remove(child)
                with _unless_killed:
                    self._resume(child)
            elif not os.path.exists(f"/proc/{child}"):
                del self._views[child]
        elif event == _EXEC:
            forget_memories()
            if (former := event_message(thread)) != thread:
                self._views.pop(former, None)
            self._changed.pop(thread, None)
        elif event == _SECCOMP or (number == _IN_SYSTEM_CALL and thread not in self._inside):
            self._enter(SystemCall(thread))
        elif number == _IN_SYSTEM_CALL:
            self._inside.remove(thread)
            if call := self._changed.pop(thread, None):
                call.leave()
        return self._resume(thread, 0 if event or number == _IN_SYSTEM_CALL else number)

    def _resume(self, thread: int, with_signal: int = 0) -> None:
        if not self._is_done:
            ptrace(CONT if self._is_filtered and thread not in self._inside else SYSCALL, thread, with_signal)

    def _enter(self, call: SystemCall) -> None:
        try:
            self._handle(call, self._views[call.thread])
        except OSError as error:
            call.answer(-(error.errno or errno.EIO))
        except (ValueError, OverflowError):  # An address that the kernel would refuse too.
            call.answer(-errno.EINVAL)
        if not self._is_done and call.enter():
            self._changed[call.thread] = call
        if call.thread in self._changed or not self._is_filtered:
            self._inside.add(call.thread)

    def _handle(self, call: SystemCall, view: _View) -> None:
        if call.number == file_calls.ACCESS and (request := call.path_at(0)) in (ASK, ENTER, LEAVE):
            self._serve(request, call.thread, view)
            call.answer(0)
        elif handler := file_calls.HANDLERS.get(call.number):
            handler(call, view.overlay)
        elif call.number in network.CALLS:
            self.network.handle(call, view.overlay, view.has_network)
        elif call.number in file_calls.ABSENT or call.number > file_calls.NEWEST_KNOWN:
            raise failure(errno.ENOSYS)

    def _serve(self, request: str, thread: int, view: _View) -> None:
        if request == ENTER:
            overlay = Overlay(tempfile.mkdtemp(dir=self._scratch), self._policy.caches, self._names, view.overlay)
            self._views[thread] = _View(overlay, False, thread, view)
        elif request == LEAVE and view.outer:
            self._views |= {each: view.outer for each, own in self._views.items() if own is view}
            shutil.rmtree(view.overlay.mirror, ignore_errors=True)
        elif request == LEAVE:
            self._is_done = not self._is_filtered
