"""Lets a watch see all of a program: its other threads, its compiled functions and its control flow."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fakekernels import compat
from fakekernels.check.user.watch.calls import Watch
from fakekernels.hooks.edits import Edits
from fakekernels.schemas import is_custom


@contextmanager
def seeing_everything(watch: Watch) -> Iterator[None]:
    """Threads that start within it are watched. The caller enters `watch` for its own."""
    edits = Edits()
    try:
        _watch_new_threads(watch, edits)
        _count_registrations(watch, edits)
        with running_eagerly():
            yield
    finally:
        edits.undo()


@contextmanager
def running_eagerly() -> Iterator[None]:
    edits = Edits()
    try:
        _unroll("call_cond", _cond, edits)
        _unroll("call_while_loop", _while_loop, edits)
        with torch.compiler.set_stance("force_eager"):  # Compiled code makes no calls that could be watched.
            yield
    finally:
        edits.undo()


def _watch_new_threads(watch: Watch, edits: Edits) -> None:
    start = threading.Thread.start

    def start_watched(thread: threading.Thread) -> None:
        run = thread.run

        def run_watched() -> None:
            compat.push_mode(watch)  # Entering it would also set flags that all threads share.
            try:
                run()
            finally:
                compat.pop_mode()

        thread.run = run_watched  # type: ignore[method-assign]
        start(thread)

    edits.set_attribute(threading.Thread, "start", start_watched)


def _count_registrations(watch: Watch, edits: Edits) -> None:
    """The dispatcher does not say which Meta kernel an operator has."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def counting(library: torch.library.Library, /, *args: Any, **kwargs: Any) -> Any:
        watch.registrations += is_custom(f"{library.ns}.op.default")
        return register(library, *args, **kwargs)

    edits.set_attribute(torch.library.Library, "impl", counting)


def _unroll(name: str, plain: Callable[..., Any], edits: Edits) -> None:
    """No mode is shown the body of such an operator, nor can it differentiate captured tensors uncompiled."""
    operator = compat.current(name)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = compat.get_dispatch_mode(compat.FAKE_MODE_KEY) or compat.get_proxy_mode()
        return operator(self, *args, **kwargs) if is_traced else plain(*args)

    edits.replace(name, call)


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any]) -> Any:
    return (true_fn if pred else false_fn)(*operands)


def _while_loop(cond_fn: Any, body_fn: Any, carried: Sequence[Any], additional: Sequence[Any]) -> tuple[Any, ...]:
    carried = [each.clone() if isinstance(each, torch.Tensor) else each for each in carried]
    while cond_fn(*carried, *additional):
        carried = body_fn(*carried, *additional)
    return tuple(carried)
