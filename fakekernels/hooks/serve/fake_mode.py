"""Registers the rules through `torch.library`, and has FakeTensorMode ask them first."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import FAKE_MODE_KEY, OpOverload, find_registered, get_dispatch_mode, qualified_name_of
from fakekernels.dispatch.deferral import is_deferred, wants_stock
from fakekernels.dispatch.overrides import OUR_SOURCE, forget_registrations, is_torchs
from fakekernels.dispatch.plan import plan_of
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.schemas import composites, dotted, find_overload, qualified


class _FakesOnlyLibrary(torch.library.Library):
    """Leaves the Meta key alone: once a stock Python meta kernel is overridden, nothing brings it back."""

    def impl(self, *args: Any, **kwargs: Any) -> None:
        pass


def _register_without_source(library: Any, name: str, kernel: Any, /, *_: Any, **options: Any) -> None:
    """Torch's own method reads source files to name its caller, which would take most of our import time."""
    holder = find_registered(f"{library.ns}::{name}").fake_impl
    holder.register(kernel, OUR_SOURCE, lib=library, allow_override=options["allow_override"])
    holder.kernels.sort(key=lambda each: each.source != OUR_SOURCE)  # The last one answers.


setattr(_FakesOnlyLibrary, compat.place_of("library_register_fake")[1], _register_without_source)


class OurKernel:
    """What is registered for an overload. Its rule is loaded when it is first called."""

    def __init__(self, op: str) -> None:
        self.op = op

    @functools.cached_property
    def serve(self) -> Callable[..., Any]:
        from fakekernels.dispatch.serve import serve

        return functools.partial(serve, plan_of(self.op))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (mode := get_dispatch_mode(FAKE_MODE_KEY)) is None:  # Plain meta tensors, sent here for torch's own fake.
            return find_registered(qualified(self.op)).fake_impl.kernels[-1](*args, **kwargs)
        return self.serve(mode, args, kwargs)


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return _FakesOnlyLibrary(namespace, "IMPL")


def register_rules(choice: Choice, edits: Edits) -> None:
    plan_of.cache_clear()
    edits.on_undo(_withdraw_rules, choice.rules)
    for op in choice.rules:
        if op.startswith("prims."):  # It would replace torch's own fake for good. A prim has a shortcut instead.
            continue
        library = _library(op.partition(".")[0])
        torch.library.register_fake(qualified(op), OurKernel(op), lib=library, allow_override=True)


def _withdraw_rules(ops: Collection[str]) -> None:
    """By search, since an interrupt can come after a kernel is registered and before its handle is returned."""
    for name in map(qualified, ops):
        kernels = find_registered(name).fake_impl.kernels
        kernels[:] = [kernel for kernel in kernels if kernel.source != OUR_SOURCE]
        if compat.HAS_CPP_FAKE_MODE and not kernels:
            _tell_cpp_mode(compat.cpp_deregister_fake, name)


def _tell_cpp_mode(function: Callable[[str, str], None], name: str) -> None:
    packet, _, overload = name.partition(".")
    function(packet, overload)


def outrank_decompositions(choice: Choice, edits: Edits) -> None:
    """The fake mode prefers a decomposition to a registered kernel, but for operators whose C++ meta it trusts.

    Those in `meta_table` are spared too, but an entry of ours there would make a user's `register_meta` fail.
    """
    is_trusted, names = compat.current("trusts_cpp_meta"), frozenset(map(qualified, choice.rules))

    def skips_decomposition(mode: Any, func: Any) -> bool:
        name = qualified_name_of(func)
        return (name in names and not is_deferred(name)) or is_trusted(mode, func)

    edits.replace("trusts_cpp_meta", skips_decomposition)
    if compat.HAS_CPP_FAKE_MODE:  # It has its own copy of the keys of `meta_table`.
        decomposed = {qualified_name_of(op) for op in compat.decomposition_table if isinstance(op, OpOverload)}
        outranked = (decomposed | composites()) & names
        edits.on_undo(_restore_cpp_metas, outranked)
        for name in outranked:
            _tell_cpp_mode(compat.cpp_register_meta, name)


def _restore_cpp_metas(names: Collection[str]) -> None:
    for name in names:
        if find_overload(dotted(name)) not in compat.meta_table:
            _tell_cpp_mode(compat.cpp_deregister_meta, name)


def outrank_fast_paths(choice: Choice, edits: Edits) -> None:
    """Prims take a shortcut before all else, and on symbolic sizes so do a few others. It leads to the same kernel."""
    shortcuts = compat.get_fast_op_impls()
    for op, shortcut in list(shortcuts.items()):
        if dotted(name := qualified_name_of(op)) in choice.rules:
            edits.set_item(shortcuts, op, functools.partial(_take_shortcut, name, OurKernel(dotted(name)), shortcut))
    for prim in (find_overload(each) for each in choice.rules if each.startswith("prims.")):
        answer = functools.partial(_answer_prim, prim, compat.fake_of_prim(prim))
        edits.set_attribute(prim, compat.place_of("fake_of_prim")[1], answer)


def _answer_prim(prim: OpOverload, stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = qualified_name_of(prim)
    is_stocks = is_deferred(name) or get_dispatch_mode(FAKE_MODE_KEY) is None
    return (stock if is_stocks else OurKernel(dotted(name)))(*args, **kwargs)


def _take_shortcut(name: str, kernel: OurKernel, stock: Any, mode: Any, /, *args: Any, **kwargs: Any) -> Any:
    return stock(mode, *args, **kwargs) if is_deferred(name) else kernel.serve(mode, args, kwargs)


def hide_deferred_rules(choice: Choice, edits: Edits) -> None:
    """Torch then goes on to its own handlers and meta kernels."""
    stock = compat.current("registered_fake_kernel")

    def kernel(holder: Any) -> Any:
        top = stock.fget(holder)
        if top is None or (ours := holder.kernels[0]).source != OUR_SOURCE:
            return top
        if is_deferred(holder.qualname):
            return None if top is ours else top
        return ours if is_torchs(top.source) else top

    edits.replace("registered_fake_kernel", stock.getter(kernel))
    edits.on_undo(compat.fake_tensor_log.removeFilter, _is_worth_logging)
    compat.fake_tensor_log.addFilter(_is_worth_logging)
    if compat.HAS_CPP_FAKE_MODE:  # Torch's Python steps for that mode end in a method which only the other has.
        for name in ("may_fall_back", "fallback_namespaces"):
            edits.set_attribute(compat.CppFakeTensorMode, compat.place_of(name)[1], compat.current(name))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Stock logs each failure of a meta kernel, which is nothing to the user if we asked only for its guards."""
    return not wants_stock()


def make_room_for_users(choice: Choice, edits: Edits) -> None:
    """Without `allow_override`, torch refuses a second fake kernel. Ours must not count as the first."""
    register = compat.current("register_fake_kernel")

    def register_above_ours(holder: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not holder.kernels or holder.kernels[0].source != OUR_SOURCE:
            return register(holder, *args, **kwargs)
        ours = holder.kernels.pop(0)
        try:
            return register(holder, *args, **kwargs)
        finally:
            holder.kernels.insert(0, ours)
            compat.current("clear_dispatch_cache")()

    edits.replace("register_fake_kernel", register_above_ours)


def notice_kernels(choice: Choice, edits: Edits) -> None:
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return register(library, *args, **kwargs)
        finally:
            forget_registrations()

    forget_registrations()
    edits.set_attribute(torch.library.Library, "impl", impl)


HOOKS = (
    Hook(
        "rules",
        SERVE,
        register_rules,
        edits="torch.library.register_fake",
        why="Serves the rules. The Meta key is left alone, since an overridden meta kernel cannot be restored.",
    ),
    Hook(
        "before_decompositions",
        SERVE,
        outrank_decompositions,
        edits="FakeTensorMode.cpp_meta_supports_symint",
        why="The fake mode would otherwise prefer a decomposition.",
    ),
    Hook(
        "before_shortcuts",
        SERVE,
        outrank_fast_paths,
        edits="the fake mode's shortcuts for prims, and for add, mul and the like",
        why="They come before a registered fake.",
    ),
    Hook(
        "deferral",
        SERVE,
        hide_deferred_rules,
        edits="FakeImplHolder.kernel, and the fake mode's log",
        why="Puts a rule before a fake that torch has registered, and hides it while stock answers in its place.",
    ),
    Hook(
        "users_fakes",
        SERVE,
        make_room_for_users,
        edits="FakeImplHolder.register",
        why="Lets your own fakes be registered as on stock.",
    ),
    Hook(
        "users_kernels",
        SERVE,
        notice_kernels,
        edits="Library.impl",
        why="Notices a replaced real kernel, for which a rule no longer holds.",
    ),
)
