"""Registers the rules with FakeTensorMode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch._decomp import decomposition_table, meta_table
from torch._ops import OpOverload
from torch._subclasses import fake_impls

from fakekernels.hooks.edits import replace_item
from fakekernels.registry import composites, dotted, qualified
from fakekernels.schemas import find_overload


class _FakesOnlyLibrary(torch.library.Library):
    """Leaves the Meta key alone: once a stock Python meta kernel is overridden, nothing brings it back."""

    def impl(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _register_fake(self, op_name: str, fn: Callable[..., Any], _stacklevel: int = 1, **options: Any) -> None:
        # The base class reads source files to name its caller, which would take most of our import time.
        entry = torch._library.simple_registry.singleton.find(f"{self.ns}::{op_name}")
        self._registration_handles.append(entry.fake_impl.register(fn, "fakekernels", lib=self, **options))


class OurKernel:
    """What is registered for an overload. It loads the rule when it is first called."""

    def __init__(self, op: str) -> None:
        self.op = op

    @functools.cached_property
    def server(self) -> Any:
        from fakekernels.hooks.serve import Server

        return Server(self.op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.server.serve(args, kwargs)


def stand_in(*args: Any, **kwargs: Any) -> Any:
    """Our entry in `meta_table`, of which the fake mode reads only the keys."""
    raise NotImplementedError("fakekernels serves this operator for fake tensors only")


def register_rules(ops: Collection[str], undo: ExitStack) -> None:
    libraries: dict[str, torch.library.Library] = {}
    for op in ops:
        namespace = op.partition(".")[0]
        if namespace not in libraries:
            libraries[namespace] = _FakesOnlyLibrary(namespace, "IMPL")
            undo.callback(libraries[namespace]._destroy)
        torch.library.register_fake(qualified(op), OurKernel(op), lib=libraries[namespace], allow_override=True)


def outrank_decompositions(ops: Collection[str], undo: ExitStack) -> None:
    """The fake mode prefers a decomposition to a registered kernel, unless the operator is in `meta_table`."""
    also_composite = [find_overload(op) for op in map(dotted, composites()) if op in ops]
    for op in [*decomposition_table, *also_composite]:
        if isinstance(op, OpOverload) and op not in meta_table and dotted(op._name) in ops:
            replace_item(meta_table, op, stand_in, undo)
            if hasattr(torch._C, "_fake_dispatch_register_meta"):  # The C++ fake mode keeps a copy of the keys.
                names = op._schema.name, op._schema.overload_name
                torch._C._fake_dispatch_register_meta(*names)
                undo.callback(torch._C._fake_dispatch_deregister_meta, *names)  # type: ignore[attr-defined]


def outrank_fast_paths(ops: Collection[str], undo: ExitStack) -> None:
    """On symbolic sizes, a few operators take a shortcut before all else."""
    shortcuts = fake_impls.get_fast_op_impls()
    for op, shortcut in list(shortcuts.items()):
        if (name := dotted(op._name)) in ops:
            replace_item(shortcuts, op, functools.partial(_serve_shortcut, OurKernel(name), shortcut), undo)


def _serve_shortcut(kernel: OurKernel, shortcut: Callable[..., Any], mode: Any, /, *args: Any, **kwargs: Any) -> Any:
    return kernel.server.serve(args, kwargs, mode, lambda *_: shortcut(mode, *args, **kwargs))
