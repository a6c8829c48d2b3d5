"""The order of a tensor's dims in memory, and copies into a given order. Nothing here adds a guard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import sympy
import torch
from torch import Tensor

from fakekernels.compat import disable_current_modes, statically_known_true

Order = list[int]  # Outermost dim first.
_LARGE = 1021
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "seq_nr", "custom")


def is_plain(x: Any) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.layout is torch.strided and not (x.is_nested or x.is_quantized)


def order_of(x: Tensor) -> Order:
    """A guess where sizes depend on data. That is safe, since a tensor can be copied into any order."""
    examples = _examples([*x.shape, *x.stride()])
    sizes, strides = examples[: x.ndim], examples[x.ndim :]
    return sorted(range(x.ndim), key=lambda dim: (strides[dim] != 0, -strides[dim], sizes[dim] == 1))


def _examples(numbers: Sequence[Any]) -> list[int]:
    hints = [each if isinstance(each, int) else each.node.hint for each in numbers]
    if None not in hints:
        return hints
    values = [sympy.Integer(each) if isinstance(each, int) else each.node.expr for each in numbers]
    return [int(each.subs(dict.fromkeys(each.free_symbols, _LARGE))) for each in values]


def strides_in(order: Order, sizes: Sequence[Any]) -> list[Any]:
    strides: list[Any] = [1] * len(order)
    for inner, outer in zip(order[:0:-1], order[-2::-1], strict=True):
        size = sizes[inner]
        strides[outer] = strides[inner] * (max(size, 1) if isinstance(size, int) else size)
    return strides


def are_equal(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    """For strides. `max(1, n)` counts as `n`, from which it differs only where there is nothing to address."""
    return all(
        statically_known_true(one == other) or _without_floor(one) == _without_floor(other)
        for one, other in zip(ones, others, strict=True)
    )


def _without_floor(number: Any) -> Any:
    if isinstance(number, int):
        return number
    return number.node.expr.replace(
        lambda term: type(term).__name__ == "Max" and len(term.args) == 2 and term.args[0] == 1,
        lambda term: term.args[1],
    )


def is_dense(x: Tensor) -> bool:
    expected = strides_in(order_of(x), x.shape)
    return all(
        statically_known_true(size <= 1) or are_equal([one], [other])
        for size, one, other in zip(x.shape, x.stride(), expected, strict=True)
    )


def is_in_order(x: Tensor, order: Order) -> bool:
    """The strides of size-1 dims count too, since they decide the memory format of later results."""
    return not (x.is_conj() or x.is_neg()) and are_equal(x.stride(), strides_in(order, x.shape))


def copy_in_order(x: Any, order: Order, call: Callable[..., Any] = lambda op, *args, **kw: op(*args, **kw)) -> Any:
    """`call` may build graph nodes in place of tensors."""
    aten = torch.ops.aten
    if order == sorted(order):
        return call(aten.clone.default, x, memory_format=torch.contiguous_format)
    copy = call(aten.clone.default, call(aten.permute.default, x, order), memory_format=torch.contiguous_format)
    return call(aten.permute.default, copy, [order.index(dim) for dim in range(len(order))])


def insert_copy(source: torch.fx.Node, order: Order, before: torch.fx.Node) -> torch.fx.Node:
    """Into a graph that has been traced already."""

    def add(op: Any, x: torch.fx.Node, *args: Any, **kwargs: Any) -> torch.fx.Node:
        with before.graph.inserting_before(before):
            node = before.graph.call_function(op, (x, *args), kwargs)
        node.meta = {key: {**before.meta, **x.meta}[key] for key in _PROVENANCE if key in x.meta or key in before.meta}
        with disable_current_modes(), torch.no_grad():
            node.meta["val"] = op(x.meta["val"], *args, **kwargs)
        return node

    return copy_in_order(source, order, add)
