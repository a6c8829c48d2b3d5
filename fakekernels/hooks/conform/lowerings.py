"""Edits to Inductor itself, which takes the layout of its results from the traced graph already."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat, versions
from fakekernels.compat import OpOverload, TensorBox, V, lower_to_dtype
from fakekernels.compat import convert_shape_to_inductor as expressions
from fakekernels.dispatch.plan import plan_of
from fakekernels.hooks.edits import Edits
from fakekernels.schemas import find_overload
from fakekernels.target import device_type

_NEED_TRACED_LAYOUTS = frozenset(
    f"aten.{name}.default" for name in ("linalg_matrix_exp", "_pdist_forward", "_pdist_backward")
)


def conform_lowerings(ops: Collection[str], edits: Edits) -> None:
    """Makes a lowering end in eager's dtype."""
    lower = compat.current("lower_call")

    def call_function(self: Any, target: Any, args: Any, kwargs: Any) -> Any:
        result = lower(self, target, args, kwargs)
        if not isinstance(target, OpOverload) or str(target) not in ops or not isinstance(result, TensorBox):
            return result
        node = self.current_node
        expected = node.meta.get("val") if node is not None and node.target is target else None
        if not isinstance(expected, Tensor) or result.get_dtype() == expected.dtype:
            return result
        if device_type(expected.device) not in plan_of(str(target)).rules:
            return result
        if torch.Tag.pointwise in target.tags and torch.can_cast(result.get_dtype(), expected.dtype):
            # It has not promoted its operands, and casting the result would not bring back the lost digits.
            args = [lower_to_dtype(each, expected.dtype) if isinstance(each, TensorBox) else each for each in args]
            result = lower(self, target, args, kwargs)
        return lower_to_dtype(result, expected.dtype)

    edits.replace("lower_call", call_function)


def pin_layouts(ops: Collection[str], edits: Edits) -> None:
    """These fallbacks' real kernels refuse some layouts that Inductor may pick. They get those that were traced."""
    for op in map(find_overload, _NEED_TRACED_LAYOUTS.intersection(ops)):
        if compat.layout_constraints.get(op) is None:
            edits.set_item(compat.layout_constraints, op, compat.constrain_to_fx_strides)


def order_symbolic_strides(ops: Collection[str], edits: Edits) -> None:
    """Inductor sorts the strides of a view that a graph returns without the means to compare symbols, and crashes."""
    order = compat.current("get_fill_order")

    def get_fill_order(seq: Any, shape_env: Any = None) -> Any:
        try:
            return order(seq, shape_env)
        except TypeError:
            return order(seq, V.graph.sizevars.shape_env)

    edits.replace("get_fill_order", get_fill_order)


def broadcast_symbolic_ones(ops: Collection[str], edits: Edits) -> None:
    """Inductor broadcasts a computed dim only if its size is a literal 1. At `n // 2`, it reads out of bounds."""
    make = compat.current("make_expand_reindexer")

    def make_reindexer(self: Any) -> Any:
        reindex, sizes = make(self), self.data.get_size()
        pairs = zip(sizes, self.get_size()[len(self.get_size()) - len(sizes) :], strict=True)
        ones = [size != target and V.graph.sizevars.is_size_one_or_false(size) for size, target in pairs]
        return lambda index: [0 * at if is_one else at for at, is_one in zip(reindex(index), ones, strict=True)]

    if versions.SURELY < versions.INDUCTOR_BROADCASTS_SYMBOLIC_ONES:
        edits.replace("make_expand_reindexer", make_reindexer)


def resolve_branch_strides(ops: Collection[str], edits: Edits) -> None:
    """Before 2.14 a branch of `cond` is asked for the merged result's strides, in symbols that exist only after it."""
    require = compat.current("require_exact_strides").__func__

    def require_exact_strides(cls: Any, x: Any, exact_strides: Any, *args: Any, **kwargs: Any) -> Any:
        node = getattr(getattr(V.graph, "parent", None), "current_node", None)
        if node is not None and node.target is torch.ops.higher_order.cond and node.meta.get("unbacked_bindings"):
            exact_strides = _in_own_sizes(exact_strides, x.get_size(), node.meta["val"])
        return require(cls, x, exact_strides, *args, **kwargs)

    edits.replace("require_exact_strides", classmethod(require_exact_strides))


def _in_own_sizes(strides: Any, sizes: Any, results: Any) -> Any:
    asked = expressions(strides)
    for merged in results:
        if isinstance(merged, Tensor) and expressions(merged.stride()) == asked:
            own = {old: new for old, new in zip(expressions(merged.shape), sizes, strict=True) if old.is_Symbol}
            return [stride.xreplace(own) for stride in asked]
    return strides
