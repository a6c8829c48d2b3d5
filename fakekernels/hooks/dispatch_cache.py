"""Decides which ruled calls use the fake mode's dispatch cache, and under what key."""

from __future__ import annotations

import functools
import gc
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from fakekernels import backends
from fakekernels.hooks.edits import replace_attribute
from fakekernels.hooks.overrides import is_overridden, stock_answers
from fakekernels.schemas import dotted, out_names

_CPU = torch.device("cpu")
_PLAIN = frozenset({bool, int, float, type(None)})


class _CurrentCall(threading.local):
    is_uncacheable = False


_current_call = _CurrentCall()


def keep_out_of_cache() -> None:
    """Neither this call is cached, nor any whose decomposition made it."""
    _current_call.is_uncacheable = True


@contextmanager
def stock_answers_uncached(mode: Any) -> Iterator[None]:
    with ExitStack() as stack, stock_answers():
        if getattr(mode, "cache_enabled", False):  # The C++ mode has no cache.
            stack.callback(setattr, mode, "cache_enabled", True)
            mode.cache_enabled = False
        yield


def clear_dispatch_caches(ops: Collection[str], undo: ExitStack) -> None:
    _clear_dispatch_caches()
    undo.callback(_clear_dispatch_caches)


def _clear_dispatch_caches() -> None:
    FakeTensorMode.cache_clear()
    # Each ShapeEnv has a cache of its own, and nothing lists the live ones.
    shape_env_class = getattr(sys.modules.get("torch.fx.experimental.symbolic_shapes"), "ShapeEnv", None)
    if shape_env_class is not None:
        for candidate in gc.get_referrers(shape_env_class):
            if type(candidate) is shape_env_class:
                getattr(candidate, "fake_tensor_cache", {}).clear()


def key_dispatch_cache(ops: Collection[str], undo: ExitStack) -> None:
    """Stock's key ignores backend flags and who is calling, and a hit does not repeat the resizing of an argument.

    On symbolic sizes a hit also costs several times more than running the rule, or stock's own shortcut for detach.
    On static ones, half of a hit goes into describing the tensors, for which there is a shorter way.
    """
    make_key, make_entry = FakeTensorMode._cache_key, FakeTensorMode._make_cache_entry
    dispatch, bypass = FakeTensorMode._cached_dispatch_impl, fake_tensor._BypassDispatchCache
    detach = torch.ops.aten.detach.default

    @functools.cache
    def is_ruled(func: Any) -> bool:
        return func is detach or (isinstance(func, OpOverload) and dotted(func.name()) in ops)

    def cache_key(mode: FakeTensorMode, state: Any, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        summary = None
        if is_ruled(func) and is_overridden(func):
            raise bypass("fakekernels: a user's kernel has taken over from the cached rule")
        if is_ruled(func) and (summary := _summary(mode, args)) is None and _is_symbolic_on_cpu(args):
            raise bypass("recomputing is faster")
        # A set is hashed whole, where a tuple would be walked.
        ours = frozenset([(summary, backends.switches())])
        return make_key(mode, state, func, [*args, ours] if summary is None else [ours], kwargs)

    def cached_dispatch(*args: Any, **kwargs: Any) -> Any:
        is_outer_uncacheable, _current_call.is_uncacheable = _current_call.is_uncacheable, False
        try:
            return dispatch(*args, **kwargs)
        finally:
            _current_call.is_uncacheable |= is_outer_uncacheable

    def cache_entry(mode: FakeTensorMode, state: Any, key: Any, func: Any, args: Any, kwargs: Any, output: Any) -> Any:
        if _current_call.is_uncacheable or _hit_would_differ(func, args, output):
            raise bypass("fakekernels: a hit would not give this answer")
        return make_entry(mode, state, key, func, args, kwargs, output)

    replace_attribute(FakeTensorMode, "_cached_dispatch_impl", cached_dispatch, undo)
    replace_attribute(FakeTensorMode, "_cache_key", cache_key, undo)
    replace_attribute(FakeTensorMode, "_make_cache_entry", cache_entry, undo)


def _hit_would_differ(func: Any, args: Sequence[Any], output: Any) -> bool:
    """A hit resizes no out tensor, and gives each result that is not declared a view its own memory, from the start."""
    if not isinstance(func, OpOverload) or func.namespace != "aten" or func.is_view:
        return False
    if func._schema.is_mutable:
        return bool(out_names(func))
    given = [x for x in args if isinstance(x, FakeTensor) and x.layout is torch.strided]
    for x in output if isinstance(output, (tuple, list)) else [output]:
        if isinstance(x, FakeTensor) and x.layout is torch.strided and not x.is_nested:
            is_shared = any(each is not x and torch._C._is_alias_of(x, each) for each in given)  # type: ignore[attr-defined]
            if is_shared or type(offset := x.storage_offset()) is not int or offset:
                return True
            given.append(x)
    return False


def _summary(mode: FakeTensorMode, args: Sequence[Any]) -> tuple[Any, ...] | None:
    """All that stock's key tells apart, for numbers and plain static CPU fakes. None if there is any other argument."""
    parts: list[Any] = []
    for arg in args:
        kind = type(arg)
        if kind in _PLAIN:
            parts.append((kind, arg))
        elif kind is FakeTensor and _is_plain_and_static(mode, arg):
            nbytes = arg.untyped_storage().nbytes()
            if type(nbytes) is not int:
                return None
            flags = arg.requires_grad, arg.is_conj(), arg.is_neg(), arg.is_inference()
            parts.append((arg.dtype, arg.shape, arg.stride(), arg.storage_offset(), nbytes, flags))
        elif isinstance(arg, (list, tuple)) and (inner := _summary(mode, arg)) is not None:
            parts.append((kind, inner))
        else:
            return None
    return tuple(parts)


def _is_plain_and_static(mode: FakeTensorMode, x: FakeTensor) -> bool:
    if x._has_symbolic_sizes_strides or x.fake_mode is not mode or x.constant is not None:
        return False
    return x.fake_device == _CPU and x.layout is torch.strided and not (x.is_nested or x.is_quantized or x.is_mkldnn)


def _is_symbolic_on_cpu(args: Sequence[Any]) -> bool:
    """Other devices, and sizes that depend on data, mostly go on to stock, which does need its cache."""
    tensors = args[0] if args and type(args[0]) is list else args
    first = next((each for each in tensors if isinstance(each, Tensor) and each._has_symbolic_sizes_strides), None)
    if first is None or first.device.type != "cpu":
        return False
    sizes: Sequence[Any] = first.shape
    return all(type(size) is int or size.node.hint is not None for size in sizes)
