"""The order of a tensor's dims in memory, and copies into a given order. Nothing here adds a guard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.conform.copies import copied_in_order, fresh_in_order, node_maker
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import examples

Order = list[int]  # Outermost dim first.


def is_plain(x: Any) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.layout is torch.strided and not (x.is_nested or x.is_quantized)


def order_of(x: Tensor) -> Order:
    """A guess where sizes depend on data. That is safe, since a tensor can be copied into any order."""
    return order_in(examples(x.shape), examples(x.stride()))


def order_in(sizes: Sequence[int], strides: Sequence[int]) -> Order:
    return sorted(range(len(sizes)), key=lambda dim: (strides[dim] != 0, -strides[dim], sizes[dim] == 1))


def strides_in(order: Order, sizes: Sequence[Any]) -> list[Any]:
    """As plain products, which is all that torch can match between branches."""
    return dense.in_order(sizes, order, bare_symbols=True)


def address_alike(sizes: Sequence[int], one: Sequence[int], other: Sequence[int]) -> bool:
    return 0 in sizes or all(size == 1 or a == b for size, a, b in zip(sizes, one, other, strict=False))


def are_equal(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    """For strides. `max(1, n)` counts as `n`, from which it differs only where there is nothing to address."""
    return all(
        compat.statically_known_true(one == other) or _without_floor(one) == _without_floor(other)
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
        compat.statically_known_true(size <= 1) or are_equal([one], [other])
        for size, one, other in zip(x.shape, x.stride(), expected, strict=True)
    )


def is_in_order(x: Tensor, order: Order) -> bool:
    """The strides of size-1 dims count too, since they decide the memory format of later results."""
    return not (x.is_conj() or x.is_neg()) and are_equal(x.stride(), strides_in(order, x.shape))


def insert_copy(source: torch.fx.Node, order: Order, before: torch.fx.Node) -> torch.fx.Node:
    """Into a graph that has been traced already."""
    return copied_in_order(source, order, node_maker(before))


def insert_fresh(source: torch.fx.Node, before: torch.fx.Node, *, may_alias: bool) -> torch.fx.Node:
    """Likewise, in the layout that was traced for it. If it `may_alias`, one that has that layout is not copied."""
    return fresh_in_order(source, order_of(source.meta["val"]), node_maker(before), may_alias=may_alias)
