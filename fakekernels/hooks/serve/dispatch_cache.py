"""Decides which ruled calls use the fake mode's dispatch cache, and under what key."""

from __future__ import annotations

import functools
import gc
import operator
import sys
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import (
    BypassDispatchCache,
    FakeTensor,
    FakeTensorMode,
    OpOverload,
    has_symbolic_sizes,
    qualified_name_of,
)
from fakekernels.dispatch.caller import as_cacheable, is_kept_out_of_cache
from fakekernels.dispatch.deferral import is_deferred
from fakekernels.dispatch.overrides import is_overridden
from fakekernels.dispatch.plan import plan_of
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.schemas import dotted, out_names
from fakekernels.target import device_type, switches


def _clear_dispatch_caches() -> None:
    compat.current("clear_dispatch_cache")()
    # Each ShapeEnv has a cache of its own, and nothing lists the live ones.
    if shape_env_class := getattr(sys.modules.get(compat.SYMBOLIC_SHAPES), "ShapeEnv", None):
        for candidate in gc.get_referrers(shape_env_class):
            if type(candidate) is shape_env_class:
                getattr(candidate, "fake_tensor_cache", {}).clear()


def key_dispatch_cache(choice: Choice, edits: Edits) -> None:
    """Stock's key ignores backend flags and who is calling, and a hit does not repeat the resizing of an argument.

    On symbolic sizes a hit also costs several times more than running the rule, or stock's own shortcut for detach.
    """
    make_key, make_entry, dispatch = map(compat.current, ("cache_key", "make_cache_entry", "cached_dispatch"))
    recompute_of = operator.attrgetter(compat.place_of("dispatch_uncached")[1])  # A subclass may have its own.
    detach = torch.ops.aten.detach.default

    @functools.cache
    def devices_served(func: Any) -> Collection[str] | None:
        """None if the overload has no rule. Detach is as quick as one, on every device."""
        if isinstance(func, OpOverload) and (name := dotted(func.name())) in choice.rules:
            return plan_of(name).rules
        return () if func is detach else None

    def cached_dispatch(mode: FakeTensorMode, func: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        devices = devices_served(func)
        if devices is not None and (device := _symbolic_device(args)) and (func is detach or device in devices):
            return recompute_of(mode)(func, types, args, kwargs)
        return as_cacheable(dispatch, mode, func, types, args, kwargs)

    def cache_key(mode: FakeTensorMode, state: Any, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        if devices_served(func) is not None and (is_overridden(func) or is_deferred(qualified_name_of(func))):
            raise BypassDispatchCache("fakekernels: another kernel answers in place of the rule")
        # A set is hashed whole, where a tuple would be walked.
        return make_key(mode, state, func, [*args, frozenset([switches()])], kwargs)

    def cache_entry(mode: FakeTensorMode, state: Any, key: Any, func: Any, args: Any, kwargs: Any, output: Any) -> Any:
        if is_kept_out_of_cache() or _hit_would_differ(func, args, output):
            raise BypassDispatchCache("fakekernels: a hit would not give this answer")
        return make_entry(mode, state, key, func, args, kwargs, output)

    _clear_dispatch_caches()
    edits.on_undo(_clear_dispatch_caches)
    edits.replace("cached_dispatch", cached_dispatch)
    edits.replace("cache_key", cache_key)
    edits.replace("make_cache_entry", cache_entry)


def _hit_would_differ(func: Any, args: Sequence[Any], output: Any) -> bool:
    """A hit resizes no out tensor, and gives each result that is not declared a view its own memory, from the start."""
    if not isinstance(func, OpOverload) or func.namespace != "aten" or func.is_view:
        return False
    if compat.schema_of(func).is_mutable:
        return bool(out_names(func))
    given = [x for x in args if isinstance(x, FakeTensor) and x.layout is torch.strided]
    for x in output if isinstance(output, (tuple, list)) else [output]:
        if isinstance(x, FakeTensor) and x.layout is torch.strided and not x.is_nested:
            is_shared = any(each is not x and compat.is_alias_of(x, each) for each in given)
            if is_shared or type(offset := x.storage_offset()) is not int or offset:
                return True
            given.append(x)
    return False


def _symbolic_device(args: Sequence[Any]) -> str | None:
    """Of a call on symbolic sizes. None if they depend on data: those mostly go on to stock, which needs its cache."""
    tensors = args[0] if args and type(args[0]) is list else args
    for x in tensors:
        if isinstance(x, Tensor) and has_symbolic_sizes(x):
            sizes: Sequence[Any] = x.shape
            is_backed = all(type(size) is int or getattr(size.node, "hint", None) is not None for size in sizes)
            return device_type(x.device) if is_backed else None
    return None


HOOKS = (
    Hook(
        "dispatch_cache",
        SERVE,
        key_dispatch_cache,
        edits="the dispatch cache of FakeTensorMode",
        why="Adds the backend switches to its key, and keeps out answers that a hit would change.",
    ),
)
