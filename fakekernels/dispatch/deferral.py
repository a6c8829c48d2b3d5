"""Hands a call back to torch.

A registered fake kernel cannot decline. So the call enters torch's dispatch once more, and meanwhile the hooks hide
that overload's rule from this thread.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import FakeTensorMode, OpOverload, qualified_name_of, schema_of, unset_fake_temporarily
from fakekernels.dispatch.overrides import users_meta


class _Thread(threading.local):
    deferred: str | None = None
    wants_stock = False


_thread = _Thread()


def is_deferred(qualified_name: str) -> bool:
    return _thread.deferred == qualified_name


def is_deferring() -> bool:
    """Whether this thread is within a call that stock answers."""
    return _thread.deferred is not None or _thread.wants_stock


def wants_stock() -> bool:
    return _thread.wants_stock


@contextmanager
def stock_answers(mode: Any) -> Iterator[None]:
    """Every call defers, in this thread alone, and none is cached."""
    before, _thread.wants_stock = _thread.wants_stock, True
    try:
        with _switched_off(mode, "cache_enabled"):
            yield
    finally:
        _thread.wants_stock = before


@contextmanager
def _switched_off(mode: Any, flag: str) -> Iterator[None]:
    if not getattr(mode, flag, False):  # The C++ mode has no cache.
        yield
        return
    try:
        setattr(mode, flag, False)
        yield
    finally:
        setattr(mode, flag, True)


def carry_on(mode: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Stock's answer. An error that it raises names the innermost overload that failed, as `failed_overload`."""
    before, _thread.deferred = _thread.deferred, qualified_name_of(op)
    try:
        with unset_fake_temporarily():
            if mode.propagate_real_tensors and schema_of(op).is_mutable:
                with _switched_off(mode, "propagate_real_tensors"):  # The real tensors have been written to already.
                    return _dispatch(mode, op, args, kwargs)
            return _dispatch(mode, op, args, kwargs)
    except (RuntimeError, ValueError) as error:
        vars(error).setdefault("failed_overload", str(op))
        raise
    finally:
        _thread.deferred = before


def _dispatch(mode: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if meta := users_meta(op):  # Torch reads that table only once, at its own import.
        with compat.in_kernel_invocation_manager(mode):
            result = meta(*args, **kwargs)
        return compat.wrap_meta_outputs(mode, result, op, compat.tree_leaves((args, kwargs)), kwargs.get("device"))
    if isinstance(mode, FakeTensorMode):
        return compat.dispatch_uncached(mode, op, (), args, kwargs)
    # The C++ mode's own steps cannot be entered from Python, but torch keeps the same in Python for it.
    leaves, structure = compat.tree_flatten((tuple(args), kwargs))
    fakes = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    is_symbolic = any(map(compat.has_symbolic_sizes, fakes)) or torch.SymInt in map(type, leaves)
    return compat.dispatch_validated(mode, op, tuple(args), kwargs, leaves, structure, fakes, is_symbolic)
