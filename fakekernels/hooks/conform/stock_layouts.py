"""The strides that stock predicts for a node of an exported graph, at the example sizes.

It is asked in a fake mode of our own, so that the trace gains no guard and no symbol.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from fakekernels import compat, target
from fakekernels.dispatch.deferral import stock_answers
from fakekernels.hooks.conform import orders
from fakekernels.layouts.dense import is_row_major, row_major
from fakekernels.layouts.symbolic import examples

Strides = tuple[int, ...]

# Asking is slow. Stock's fakes of these make row-major results of any operands, where ours do.
MAKE_ROW_MAJOR = {"layer_norm", "linear", "matmul", "softmax"}
# And of these, like the pointwise operators, of row-major operands.
KEEP_ROW_MAJOR = {
    *("__and__", "__or__", "arange", "batch_norm", "cat", "conv1d", "conv2d", "conv_transpose1d", "cumsum", "dropout"),
    *("embedding", "full", "group_norm", "index", "max_pool2d", "mean", "new_ones", "new_zeros", "ones", "pad", "sum"),
    *("upsample_bilinear2d", "upsample_nearest2d", "where", "zeros"),
}


class Example(NamedTuple):
    sizes: tuple[int, ...]
    strides: Strides
    dtype: torch.dtype
    device: torch.device


def example_of(x: Tensor) -> Example:
    numbers = examples([*x.shape, *x.stride()])
    return Example(tuple(numbers[: x.ndim]), tuple(numbers[x.ndim :]), x.dtype, x.device)


def predicted(node: Node, given: Mapping[Node, Any]) -> list[Strides | None] | None:
    """For each result, where its operands have the `given` strides or else their own. None if stock refuses."""

    def described(value: Any, strides: Strides | None = None) -> Any:
        if isinstance(value, Tensor):
            return example_of(value)._replace(strides=strides) if strides else example_of(value)
        if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            return value.node.hint if value.node.hint is not None else examples([value])[0]
        return tuple(map(described, value)) if isinstance(value, (list, tuple)) else value

    def operand(source: Node) -> Any:
        return described(source.meta["val"], given[source][0] if source in given else None)

    try:
        values = [each.meta["val"] for each in node.all_input_nodes]
        if not all(orders.is_plain(each) for each in values if isinstance(each, Tensor)):
            return None
        if _keeps_row_major(node, given, values):
            return [None]
        call = _frozen(map_arg((node.args, tuple(node.kwargs.items())), operand))
        is_symbolic = any(isinstance(each, Tensor) and compat.has_symbolic_sizes(each) for each in values)
        dtype = getattr(compat.tree_leaves(node.meta["val"])[0], "dtype", None)
        ask = functools.partial(_ask, node.target, call, is_symbolic, target.switches())
        return ask(None) or ask(dtype)  # Under autocast, a node's operands have yet to be cast.
    except (KeyError, TypeError):  # An operand that is no tensor, and cannot be described.
        return None


def _keeps_row_major(node: Node, given: Mapping[Node, Any], values: list[Any]) -> bool:
    op: Any = node.target
    name = op.overloadpacket.__name__ if op.namespace == "aten" else ""
    is_known = name in MAKE_ROW_MAJOR or name in KEEP_ROW_MAJOR or (name and torch.Tag.pointwise in op.tags)
    if not is_known or any(each in given for each in node.all_input_nodes) or not orders.is_plain(node.meta["val"]):
        return False
    tensors = [example_of(node.meta["val"])]
    if name not in MAKE_ROW_MAJOR or 1 in tensors[0].sizes:  # The strides of such dims follow the operands'.
        tensors += [example_of(x) for x in values if isinstance(x, Tensor)]
    return all(0 not in x.sizes and list(x.strides) == row_major(x.sizes) for x in tensors)


def _frozen(value: Any) -> Any:
    is_sequence = isinstance(value, (list, tuple)) and type(value) is not Example
    return tuple(map(_frozen, value)) if is_sequence else value


@functools.lru_cache(maxsize=8192)
def _ask(op: Any, call: Any, is_symbolic: bool, switches: Any, cast: torch.dtype | None) -> list[Strides | None] | None:
    leaves, structure = compat.tree_flatten(call, lambda each: type(each) is Example)
    # Stock has other fakes for symbolic sizes. They are slow, and lay out the results of contiguous operands alike.
    is_symbolic &= not all(is_row_major(x.sizes, x.strides) for x in leaves if type(x) is Example)
    mode = compat.FakeTensorMode(shape_env=compat.ShapeEnv() if is_symbolic else None, allow_fallback_kernels=False)

    def fake(x: Example) -> Tensor:
        dtype = cast if cast is not None and x.dtype.is_floating_point else x.dtype
        meta = torch.empty_strided(x.sizes, x.strides, dtype=dtype, device="meta")
        return compat.wrap_meta(mode, _sized(mode, meta), x.device)

    with contextlib.suppress(Exception), stock_answers(mode), compat.enable_python_dispatcher():
        args, kwargs = compat.tree_unflatten([fake(x) if type(x) is Example else x for x in leaves], structure)
        with mode:
            results = compat.tree_leaves(op(*args, **dict(kwargs)))
        return [example_of(x).strides if orders.is_plain(x) else None for x in results]
    return None


def _sized(mode: Any, meta: Tensor) -> Tensor:
    """With a symbol for its outermost size, if the mode has any. That selects the same fakes as many, and is quick."""
    dims = [dim for dim in range(meta.ndim) if meta.shape[dim] > 1]
    if mode.shape_env is None or not dims:
        return meta
    sizes, outermost = list(meta.shape), max(dims, key=meta.stride)
    source = compat.ConstantSource(f"x{len(mode.shape_env.var_to_range)}")
    row = torch.empty(sizes[outermost], device="meta")
    (sizes[outermost],), _, _ = mode.shape_env.create_symbolic_sizes_strides_storage_offset(row, source)
    return torch.empty_strided(sizes, meta.stride(), dtype=meta.dtype, device="meta")
