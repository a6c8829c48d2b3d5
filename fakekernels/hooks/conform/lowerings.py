"""Has Inductor's lowerings agree with the rules. It takes the layout of their results from the traced graph already."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.dispatch.doubts import doubted
from fakekernels.dispatch.plan import plan_of
from fakekernels.hooks.conform.functionalization import OPTIMISERS
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook
from fakekernels.schemas import find_overload
from fakekernels.target import device_type

_NEED_TRACED_LAYOUTS = (
    *(f"aten.{name}.default" for name in ("linalg_matrix_exp", "_pdist_forward", "_pdist_backward")),
    *OPTIMISERS,
)


class _Fallback(NamedTuple):
    is_needed: Callable[[Node], bool]
    pins_layouts: bool


_fallbacks: dict[str, _Fallback] = {}


def falling_back(
    ops: Collection[str], is_needed: Callable[[Node], bool], *, pins_layouts: bool = True
) -> Callable[[Choice, Edits], None]:
    """The `install` of a workaround that has Inductor call the real kernel, where its own lowering is wrong."""

    def install(choice: Choice, edits: Edits) -> None:
        for op in choice.rules.intersection(ops):
            edits.set_item(_fallbacks, op, _Fallback(is_needed, pins_layouts))

    return install


def conform_lowerings(choice: Choice, edits: Edits) -> None:
    stock = compat.current("lower_call")

    def call_function(graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, OpOverload):
            return stock(graph, target, args, kwargs)
        node = graph.current_node if getattr(graph.current_node, "target", None) is target else None
        lower = functools.partial(_lowered, stock, graph, node, target, kwargs)
        if node is None or str(target) not in choice.rules:
            return lower(args)
        return _in_dtype_of(node.meta.get("val"), lower, target, args)

    edits.replace("lower_call", call_function)


def _lowered(stock: Any, graph: Any, node: Node | None, op: OpOverload, kwargs: Any, args: Any) -> Any:
    if node is not None and (fallback := _fallbacks.get(str(op))) and fallback.is_needed(node):
        if fallback.pins_layouts:
            args, kwargs = compat.constrain_to_fx_strides(node, *args, **kwargs)
    else:
        try:
            return stock(graph, op, args, kwargs)
        except Exception:
            # A graph may hold a call that eager refuses, which must raise only if and when it runs.
            if not doubted(graph.sizevars.shape_env):
                raise
    return compat.fallback_handler(op, add_to_fallback_set=False)(*args, **kwargs)


def _in_dtype_of(expected: Any, lower: Callable[[Any], Any], op: OpOverload, args: Any) -> Any:
    result, box, cast = lower(args), compat.TensorBox, compat.lower_to_dtype
    if not (isinstance(result, box) and isinstance(expected, Tensor)) or result.get_dtype() == expected.dtype:
        return result
    if device_type(expected.device) not in plan_of(str(op)).rules:
        return result
    if torch.Tag.pointwise in op.tags and torch.can_cast(result.get_dtype(), expected.dtype):
        # It has not promoted its operands, and casting the result would not bring back the lost digits.
        result = lower([cast(each, expected.dtype) if isinstance(each, box) else each for each in args])
    return cast(result, expected.dtype)


def pin_layouts(choice: Choice, edits: Edits) -> None:
    for op in (find_overload(each) for each in choice.rules if each.startswith(_NEED_TRACED_LAYOUTS)):
        if compat.layout_constraints.get(op) is None:
            edits.set_item(compat.layout_constraints, op, _as_traced)


def _as_traced(node: Node, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Unlike Inductor's own constraint, this reaches into lists."""

    def laid_out(value: Any, source: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(laid_out, value, source))
        return compat.constrain_to_fx_strides(SimpleNamespace(args=[source], kwargs={}), value)[0][0]

    return tuple(map(laid_out, args, node.args)), kwargs


HOOKS = (
    Hook(
        "lowerings",
        CONFORM,
        conform_lowerings,
        edits="GraphLowering.call_function",
        why="Has a lowering end in eager's dtype, or calls the real kernel in its place.",
        waits_for=compat.INDUCTOR_GRAPH,
    ),
    Hook(
        "fallback_layouts",
        CONFORM,
        pin_layouts,
        edits="Inductor's layout constraints",
        why="Gives matrix_exp, pdist and the fused optimisers the layouts that were traced, as their kernels need.",
        waits_for=compat.INDUCTOR_GRAPH,
    ),
)
