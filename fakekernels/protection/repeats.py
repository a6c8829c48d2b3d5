"""Protects the user's files from a call that the checker repeats. What such a call writes is discarded."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from . import attach, inherited, kernel
from .policy import Policy, Unprotectable, is_within

_CHANGING = frozenset(
    f"os.{each}" for each in ("chmod", "chown", "link", "mkdir", "remove", "rename", "rmdir", "symlink", "truncate")
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class NotRepeated(PermissionError):
    """Without a tracer, a write can only be refused."""


class _Refusing(threading.local):
    caches: Sequence[str] | None = None  # Set where there is no tracer.


_refusing = _Refusing()


def protect_fork(caches: Sequence[str], descriptors: Collection[int]) -> None:
    """For good, in a process that was forked on Linux. It keeps only these descriptors as they are."""
    inherited.let_go(descriptors)
    try:
        if not attach.nest():
            attach.protect(Policy(caches))
    except Unprotectable:
        kernel.refuse_writes(caches)
        _refuse_in_python(caches)


@contextlib.contextmanager
def protect_thread(caches: Sequence[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(attach.protected(Policy(caches)))
        except Unprotectable:
            stack.callback(setattr, _refusing, "caches", _refusing.caches)
            _refuse_in_python(caches)
        yield


def require_no_file(arguments: Iterable[Any]) -> None:
    """Without a tracer, native code could write to a file that it is given."""
    for each in arguments if _refusing.caches is not None else ():
        if isinstance(each, (str, os.PathLike)) and os.path.exists(each):
            raise NotRepeated(f"{os.fspath(each)!r} cannot be protected here, as there is no ptrace")


def _refuse_in_python(caches: Sequence[str]) -> None:
    _listen()
    _refusing.caches = caches


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if (caches := _refusing.caches) is None:
        return
    if event in ("socket.connect", "socket.sendto"):
        raise NotRepeated("a repeated call may reach no server")
    if event in _CHANGING or (event == "open" and args[2] & _WRITING):
        for path in args[: 1 if event == "open" else 2]:
            real = os.path.realpath(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else os.devnull
            if real != os.devnull and not any(is_within(real, each) for each in caches):
                raise NotRepeated(f"a repeated call may not change {real}")
