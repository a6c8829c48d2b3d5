"""Registers the rules with FakeTensorMode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch._decomp import decomposition_table, meta_table
from torch._library import fake_impl, simple_registry
from torch._ops import OpOverload
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensorMode

from fakekernels.hooks.edits import replace_attribute, replace_item
from fakekernels.hooks.overrides import OUR_SOURCE, is_overridden
from fakekernels.hooks.stock import FAKE_KEY, run_stock
from fakekernels.schemas import composites, dotted, find_overload, qualified

__all__ = ["is_overridden", "make_room_for_users", "outrank_decompositions", "outrank_fast_paths", "register_rules"]

# Releases before the first with a C++ fake mode already fill some of its tables, but nothing reads or empties them.
_HAS_CPP_MODE = hasattr(torch._C, "_CppFakeTensorMode")


class _FakesOnlyLibrary(torch.library.Library):
    """Leaves the Meta key alone: once a stock Python meta kernel is overridden, nothing brings it back."""

    def impl(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _register_fake(self, op_name: str, fn: Callable[..., Any], _stacklevel: int = 1, **options: Any) -> None:
        # The base class reads source files to name its caller, which would take most of our import time.
        holder = simple_registry.singleton.find(f"{self.ns}::{op_name}").fake_impl
        holder.register(fn, OUR_SOURCE, lib=self, **options)
        holder.kernels.sort(key=lambda kernel: kernel.source != OUR_SOURCE)  # The last one answers.


class OurKernel:
    """What is registered for an overload. It loads the rule when it is first called."""

    def __init__(self, op: str) -> None:
        self.op = op

    @functools.cached_property
    def server(self) -> Any:
        from fakekernels.hooks.serve import Server

        return Server(self.op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        server = self.server
        if is_overridden(server.op):
            return run_stock(torch._C._get_dispatch_mode(FAKE_KEY), server.op, args, kwargs)
        return server.serve(args, kwargs)


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return _FakesOnlyLibrary(namespace, "IMPL")


def register_rules(ops: Collection[str], undo: ExitStack) -> None:
    undo.callback(_withdraw_rules, ops)
    for op in ops:
        library = _library(op.partition(".")[0])
        torch.library.register_fake(qualified(op), OurKernel(op), lib=library, allow_override=True)


def _withdraw_rules(ops: Collection[str]) -> None:
    """By search, since an interrupt can come after a kernel is registered and before its handle is returned."""
    for name in map(qualified, ops):
        kernels = simple_registry.singleton.find(name).fake_impl.kernels
        kernels[:] = [kernel for kernel in kernels if kernel.source != OUR_SOURCE]
        if _HAS_CPP_MODE and not kernels:
            _tell_cpp_mode("deregister_custom_op_impl", name)


def _tell_cpp_mode(action: str, name: str) -> None:
    packet, _, overload = name.partition(".")
    getattr(torch._C, f"_fake_dispatch_{action}")(packet, overload)


def make_room_for_users(ops: Collection[str], undo: ExitStack) -> None:
    """Without `allow_override`, torch refuses a second fake kernel. Ours must not count as the first."""
    register = fake_impl.FakeImplHolder.register

    def register_above_ours(holder: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not holder.kernels or holder.kernels[0].source != OUR_SOURCE:
            return register(holder, *args, **kwargs)
        ours = holder.kernels.pop(0)
        try:
            return register(holder, *args, **kwargs)
        finally:
            holder.kernels.insert(0, ours)
            FakeTensorMode.cache_clear()

    replace_attribute(fake_impl.FakeImplHolder, "register", register_above_ours, undo)


def outrank_decompositions(ops: Collection[str], undo: ExitStack) -> None:
    """The fake mode prefers a decomposition to a registered kernel, but for operators whose C++ meta it trusts.

    Those in `meta_table` are spared too, but an entry of ours there would make a user's `register_meta` fail.
    """
    is_trusted, names = FakeTensorMode.cpp_meta_supports_symint, frozenset(map(qualified, ops))

    @functools.wraps(is_trusted)
    def skips_decomposition(mode: Any, func: Any) -> bool:
        return getattr(func, "_name", None) in names or is_trusted(mode, func)

    replace_attribute(FakeTensorMode, "cpp_meta_supports_symint", skips_decomposition, undo)
    if _HAS_CPP_MODE:  # It has its own copy of the keys of `meta_table`.
        decomposed = [op for op in decomposition_table if isinstance(op, OpOverload) and op._name in names]
        decomposed += [find_overload(dotted(name)) for name in composites() & names]
        undo.callback(_restore_cpp_metas, decomposed)
        for op in decomposed:
            _tell_cpp_mode("register_meta", op._name)


def _restore_cpp_metas(ops: list[OpOverload]) -> None:
    for op in ops:
        if op not in meta_table:
            _tell_cpp_mode("deregister_meta", op._name)


def outrank_fast_paths(ops: Collection[str], undo: ExitStack) -> None:
    """On symbolic sizes, a few operators take a shortcut before all else."""
    shortcuts = fake_impls.get_fast_op_impls()
    for op, shortcut in list(shortcuts.items()):
        if (name := dotted(op._name)) in ops:
            replace_item(shortcuts, op, functools.partial(_serve_shortcut, OurKernel(name), shortcut), undo)


def _serve_shortcut(kernel: OurKernel, shortcut: Callable[..., Any], mode: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_overridden(kernel.server.op):
        return shortcut(mode, *args, **kwargs)
    return kernel.server.serve(args, kwargs, mode, lambda *_: shortcut(mode, *args, **kwargs))
