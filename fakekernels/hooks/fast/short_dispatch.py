"""Takes plain calls from `__torch_dispatch__` straight to their rule, or to the memo of its answers."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import TLS

from fakekernels.compat import (
    FAKE_MODE_KEY,
    HAS_CPP_FAKE_MODE,
    DisablePythonDispatcher,
    OpOverload,
    get_dispatch_mode,
    is_alias_of,
)
from fakekernels.dispatch.caller import as_cacheable
from fakekernels.dispatch.deferral import is_deferring
from fakekernels.dispatch.overrides import is_overridden
from fakekernels.dispatch.plan import Plan, plan_of
from fakekernels.dispatch.serve import serve
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.fast.keys import Description, NotPlain
from fakekernels.hooks.fast.memos import forget_symbolic, memos_of
from fakekernels.hooks.fast.proxies import active_proxy_mode, has_function_mode
from fakekernels.hooks.fast.recipes import Recipe
from fakekernels.hooks.serve.fake_mode import OurKernel
from fakekernels.schemas import dotted
from fakekernels.target import switches

_META = torch.device("meta")
_DEVICE, _DETACH = torch.ops.prim.device.default, torch.ops.aten.detach.default
_LEFT_TO_TORCH = {torch.Tag.data_dependent_output, torch.Tag.inplace_view}
_MOST_STATIC_CALLS = 1 << 16
_LONG_WAY = object()  # In place of a recipe, where the rule's answer cannot be made again.


class _Memo:
    """That of static calls, which like torch's own cache serves every mode; and the counts of all."""

    def __init__(self) -> None:
        self.calls: dict[Any, Any] = {}
        self.hits = self.misses = 0

    def clear(self) -> None:
        forget_symbolic()
        self.calls.clear()
        self.hits = self.misses = 0


_memo = _Memo()


def _plan_if_short(func: Any, ops: Collection[str]) -> Plan | None:
    if type(func) is not OpOverload or func.namespace != "aten" or (name := dotted(func.name())) not in ops:
        return None
    plan = plan_of(name)
    return None if plan.outs or func in FakeTensorMode.lift_fns or _LEFT_TO_TORCH.intersection(func.tags) else plan


def _answer(plan: Plan, mode: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The results of a plain call, or `_LONG_WAY`."""
    call = Description(mode)
    try:
        key: Any = plan, call.of_values(args), call.of_values(kwargs.items()) if kwargs else (), switches()
    except NotPlain:
        return _LONG_WAY
    if not call.tensors or has_function_mode() or is_overridden(plan.op):
        return _LONG_WAY
    if plan.is_mutable and any(itertools.starmap(is_alias_of, itertools.combinations(call.tensors, 2))):
        return _LONG_WAY  # The rule looks at how they overlap.
    calls = _memo.calls
    if call.symbols:
        if (memos := memos_of(call.env)) is None or active_proxy_mode() or shape_config.backed_size_oblivious:
            return _LONG_WAY
        calls, key = memos.calls, (key, getattr(TLS, "suppress_guards", False), torch.compiler.is_exporting())
    elif len(calls) > _MOST_STATIC_CALLS:
        calls.clear()
    if not (is_cached := getattr(mode, "cache_enabled", True)):
        calls = {}
    recipe = calls.get(key)
    if recipe is _LONG_WAY:
        return _LONG_WAY
    if recipe is not None:
        _memo.hits += 1
        return recipe.make(call)

    def remember(device: torch.device, result: Any) -> None:
        nonlocal recipe
        try:
            recipe = Recipe(call, device, result)
        except NotPlain:
            return
        _memo.misses += is_cached

    with mode:
        results = as_cacheable(serve, plan, mode, args, kwargs, remember)
    calls[key] = recipe or _LONG_WAY
    return results


def _detached(mode: Any, x: Any) -> Any:
    if type(x) is not FakeTensor or x.fake_mode is not mode or x.constant is not None or x.dispatch_keys is not None:
        return _LONG_WAY
    if x.layout is not torch.strided or x.is_nested:
        return _LONG_WAY
    with in_kernel_invocation_manager(mode), DisablePythonDispatcher():
        meta = _DETACH(x)
    return FakeTensor(mode, meta, x.fake_device)


def install(edits: Edits, ops: Collection[str]) -> None:
    stock, dispatch = FakeTensorMode.__torch_dispatch__, FakeTensorMode.dispatch
    is_logged = functools.partial(fake_tensor.log.isEnabledFor, logging.DEBUG)
    plans: dict[int, tuple[Plan | None, Any]] = {}  # By id, as an overload's hash is slow. Each entry holds its own.

    @functools.wraps(stock)
    def torch_dispatch(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A subclass, or whoever has replaced `dispatch`, wants to see every call.
        if type(mode) is FakeTensorMode and getattr(mode.dispatch, "__func__", None) is dispatch and not is_logged():
            if func is _DEVICE and type(x := args[0]) is FakeTensor:
                return _META if x.fake_mode.in_kernel_invocation else x.fake_device
            if not (mode.propagate_real_tensors or mode.cache_crosscheck_enabled or is_deferring()):
                if (entry := plans.get(id(func))) is None and type(func) is OpOverload and func.namespace == "aten":
                    entry = plans[id(func)] = _plan_if_short(func, ops), func
                results = _LONG_WAY
                if func is _DETACH:
                    results = _LONG_WAY if is_overridden(func) else _detached(mode, *args)
                elif entry is not None and entry[0] is not None:
                    results = _answer(entry[0], mode, args, kwargs or {})
                if results is not _LONG_WAY:
                    return results
        return stock(mode, func, types, args, kwargs or {})

    edits.on_undo(_memo.clear)
    edits.set_attribute(FakeTensorMode, "__torch_dispatch__", torch_dispatch)
    _count_as_cache(edits)
    if HAS_CPP_FAKE_MODE:
        _remember_for_cpp_mode(edits, ops)


def _remember_for_cpp_mode(edits: Edits, ops: Collection[str]) -> None:
    """That mode's own dispatch is quick, and ends in our registered kernel."""
    stock = OurKernel.__call__

    @functools.cache
    def short_plan(op: str) -> Plan | None:
        return _plan_if_short(plan_of(op).op, ops)

    def call(kernel: OurKernel, /, *args: Any, **kwargs: Any) -> Any:
        mode = get_dispatch_mode(FAKE_MODE_KEY)
        is_plain = not (isinstance(mode, FakeTensorMode) or mode.propagate_real_tensors or is_deferring())
        results = _answer(plan, mode, args, kwargs) if is_plain and (plan := short_plan(kernel.op)) else _LONG_WAY
        return stock(kernel, *args, **kwargs) if results is _LONG_WAY else results

    edits.set_attribute(OurKernel, "__call__", call)


def _count_as_cache(edits: Edits) -> None:
    """The memo stands in for the dispatch cache, so it is counted and cleared with it."""
    info, clear = (vars(FakeTensorMode)[name].__func__ for name in ("cache_info", "cache_clear"))

    def cache_info(cls: Any) -> Any:
        theirs = info(cls)
        hits, misses, size = theirs.hits + _memo.hits, theirs.misses + _memo.misses, theirs.size + len(_memo.calls)
        return dataclasses.replace(theirs, hits=hits, misses=misses, size=size)

    def cache_clear(cls: Any) -> None:
        _memo.clear()
        clear(cls)

    edits.set_attribute(FakeTensorMode, "cache_info", classmethod(cache_info))
    edits.set_attribute(FakeTensorMode, "cache_clear", classmethod(cache_clear))
