"""Finds the kernels that users have registered, to which our rules give way."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._decomp import meta_table
from torch._library import simple_registry
from torch._ops import OpOverload

from fakekernels.hooks.edits import replace_attribute

OUR_SOURCE = "fakekernels"
_META = torch._C.DispatchKey.Meta
_USERS_META_KEY = re.compile(r"^Meta: registered at (?!.*_meta_registrations\.py:)(?!.*\.cpp:)", re.MULTILINE)


class _Thread(threading.local):
    wants_stock = False


_thread = _Thread()
_without_users_meta_key: set[str] = set()


def is_overridden(op: OpOverload) -> bool:
    """Whether a user's kernel has taken the overload over, or this thread has asked for stock's answers."""
    kernels = simple_registry.singleton.find(op._name).fake_impl.kernels
    if _thread.wants_stock or (kernels and kernels[-1].source != OUR_SOURCE):
        return True
    return users_meta(op) is not None or _is_users(op.py_kernels.get(_META)) or _has_users_meta_key(op._name)


def users_meta(op: OpOverload) -> Any:
    """What a user has given to `register_meta`, or None."""
    function = meta_table.get(op)
    return function if _is_users(function) else None


def _is_users(function: Any) -> bool:
    return function is not None and not (getattr(function, "__module__", None) or "").startswith("torch.")


def _has_users_meta_key(name: str) -> bool:
    if name in _without_users_meta_key:
        return False
    if _USERS_META_KEY.search(torch._C._dispatch_dump(name)):
        return True
    _without_users_meta_key.add(name)
    return False


@contextmanager
def stock_answers() -> Iterator[None]:
    """In this thread alone. The caller must keep them out of the dispatch cache."""
    before, _thread.wants_stock = _thread.wants_stock, True
    try:
        yield
    finally:
        _thread.wants_stock = before


def notice_meta_kernels(ops: Collection[str], undo: ExitStack) -> None:
    """Asking the dispatcher about its Meta key is slow, so the answer is kept until a library registers a kernel."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return register(library, *args, **kwargs)
        finally:
            _without_users_meta_key.clear()

    _without_users_meta_key.clear()
    replace_attribute(torch.library.Library, "impl", impl, undo)
