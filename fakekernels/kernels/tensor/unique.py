"""Operators whose sizes depend on data. Mirrors Unique.cpp, SummaryOps.cpp and Repeat.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import (
    Int,
    all_same,
    any_unbacked,
    has_elements,
    implies,
    is_empty,
    product,
    surely,
    with_size,
)
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import ARITHMETIC, BOOL, INDICES, INTS, REALS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AS_FUNCTIONAL, AfterStock, Spec, contiguous_like, new, nothing, unbacked_size


def _unique_slices(op: Any, x: Tensor, dim: int) -> tuple[Spec, ...]:
    """The slices are stacked and then moved back to `dim`. Inverse and counts are given even if not asked for."""
    require_min_ndim(x, 1, error=IndexError)
    dim = wrap_dim(dim, x.ndim)
    others = [each for each in range(x.ndim) if each != dim]
    require(has_elements([x.shape[each] for each in others]), lambda: f"only dim {dim} may be empty, got {shape(x)}")
    require_kernel_for(x, REALS | BOOL)
    if is_empty(x.shape):
        return contiguous_like(x), nothing(torch.int64), nothing(torch.int64)
    count = unbacked_size(op, most=x.shape[dim])
    sizes = with_size(x.shape, dim, count)
    slices = Spec(sizes, dense.in_order(sizes, [dim, *others]), x.dtype)
    return slices, new([x.shape[dim]], torch.int64), new([count], torch.int64)


@kernel("unique_dim", "unique_dim_consecutive")
def unique_along(x: Tensor, dim: int, *flags: bool) -> tuple[Spec, ...]:
    return _unique_slices(torch.ops.aten.unique_dim.default, x, dim)


def _unique_values(x: Tensor, with_inverse: bool, with_counts: bool) -> AfterStock:
    """Stock gives the count, since it remembers the one that it gave for the same tensor."""
    require_kernel_for(x, REALS | BOOL)

    def correct(stock: Sequence[Tensor]) -> tuple[Any, ...]:
        values, absent = stock[0], nothing(torch.int64)
        inverse, counts = contiguous_like(x, torch.int64), contiguous_like(values, torch.int64)
        return values, inverse if with_inverse else absent, counts if with_counts else absent

    return AfterStock(correct)


@kernel("unique_consecutive")
def unique_consecutive(x: Tensor, with_inverse: bool, with_counts: bool, dim: int | None) -> Any:
    if dim is None:
        return _unique_values(x, with_inverse, with_counts)
    if dim == 0 and x.ndim == 1:
        return torch.ops.aten.unique_consecutive(x, with_inverse, with_counts)
    return _unique_slices(torch.ops.aten.unique_consecutive.default, x, dim)


@kernel("_unique2")
def unique_with_counts(x: Tensor, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Any:
    return _unique_values(x, with_inverse, with_counts)


@kernel("_unique")
def unique(x: Tensor, is_sorted: bool, with_inverse: bool) -> Any:
    return torch.ops.aten._unique2(x, is_sorted, with_inverse)[:2]


@kernel("masked_select", out=Out(apart=True), dtypes=ARITHMETIC)
def masked_select(x: Tensor, mask: Tensor) -> Spec:
    require_dtype(mask, BOOL, "mask")
    sizes = broadcast(x.shape, mask.shape)
    if all_same(sizes, x.shape) is True or is_empty(sizes):
        return AS_FUNCTIONAL
    # Stock takes the elements of `x` for the most that can be selected.
    return new([unbacked_size(torch.ops.aten.masked_select.default, most=product(sizes))], x.dtype)


@kernel("bincount")
def count_values(x: Tensor, weights: Tensor | None, least: Int) -> Any:
    require_ndim(x, [1])
    require_kernel_for(x, INTS)
    require(least >= 0, lambda: f"minlength cannot be negative, got {least}")
    if is_empty(x.shape) if weights is None or any_unbacked(*x.shape) else surely(x.shape[0] == 0):
        return new([least], torch.int64)
    dtype = torch.int64
    if weights is not None:
        require_sizes(weights, x.shape, "weights")
        dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    return AfterStock(lambda stock: stock if stock.dtype == dtype else contiguous_like(stock, dtype))


@kernel("repeat_interleave.Tensor")
def repeat_indices(repeats: Tensor, total: Int | None) -> Spec:
    require_ndim(repeats, [1], "repeats")
    if is_empty(repeats.shape):
        return contiguous_like(repeats)
    if total is not None:  # Without repeats, eager ignores it.
        require(implies(total != 0, has_elements(repeats.shape)), lambda: f"no repeats add up to {total}")
    require_kernel_for(repeats, INTS if versions.TORCH >= versions.REPEATS_MAY_BE_NARROW else INDICES)
    return AS_FUNCTIONAL
