"""Has each graph that `make_fx` finishes looked over, unless it is Inductor's, which lays out its own buffers."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.dispatch.caller import current_caller
from fakekernels.hooks.conform import explicit_layouts
from fakekernels.hooks.conform.copies import TAKEN_FOR_CONTIGUOUS, unview_results
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook

_ASK_FOR_CONTIGUITY = (Tensor.contiguous, Tensor.is_contiguous, torch.ops.aten.contiguous.default)


def finish_graphs(choice: Choice, edits: Edits) -> None:
    stock = compat.current("trace_graph")

    @functools.wraps(stock)
    def trace_graph(tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
        module = stock(tracer, *args, **kwargs)
        if not current_caller().is_compiler:
            with compat.disable_current_modes(), compat.DisableTorchFunction(), torch.no_grad():
                unview_results(module)
                if tracer.parent_tracer is None:
                    explicit_layouts.make_layouts_explicit(module, tracer.pre_dispatch)
        return module

    edits.replace("trace_graph", trace_graph)


def note_contiguity(choice: Choice, edits: Edits) -> None:
    """`contiguous()` leaves no node where it has nothing to do."""
    stock = compat.current("note_torch_function")

    @functools.wraps(stock)
    def note_torch_function(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = stock(mode, func, types, args, kwargs)
        if args and (result is args[0] or result is True) and any(func is each for each in _ASK_FOR_CONTIGUITY):
            x = compat.unwrap_functional(args[0].elem) if type(args[0]) is compat.FunctionalTensor else args[0]
            if (slot := compat.get_proxy_slot(x, mode.tracer, None)) is not None:
                vars(slot.proxy.node.graph).setdefault(TAKEN_FOR_CONTIGUOUS, set()).add(slot.proxy.node.name)
        return result

    edits.replace("note_torch_function", note_torch_function)


HOOKS = (
    Hook(
        "explicit_layouts",
        CONFORM,
        finish_graphs,
        edits="the end of a make_fx trace",
        why="States the layouts that an exported graph, or a view of a branch's result, relies on.",
        waits_for=compat.SYMBOLIC_SHAPES,
    ),
    Hook(
        "contiguous_calls",
        CONFORM,
        note_contiguity,
        edits="TorchFunctionMetadataMode",
        why="Notes each contiguous() that leaves no node in a trace.",
        waits_for=compat.SYMBOLIC_SHAPES,
    ),
)
