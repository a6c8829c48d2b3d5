"""Operators whose sizes depend on data."""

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
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import ARITHMETIC, BOOL, INDICES, INTS, REALS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AfterStock, AsStock, Spec, Through, contiguous_like, new, nothing, unbacked_size
from fakekernels.target import Target

kernel = Family(__name__, "Unique.cpp, SummaryOps.cpp, Repeat.cpp")


def _unique_slices(op: str, x: Tensor, dim: int) -> tuple[Spec, ...]:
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


@kernel("unique_dim")
def unique_dim(
    on: Target, self: Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool
) -> tuple[Spec, ...]:
    return _unique_slices("aten.unique_dim.default", self, dim)


@kernel("unique_dim_consecutive")
def unique_dim_consecutive(
    on: Target, self: Tensor, dim: int, return_inverse: bool, return_counts: bool
) -> tuple[Spec, ...]:
    return _unique_slices("aten.unique_dim.default", self, dim)


def _unique_values(x: Tensor, with_inverse: bool, with_counts: bool) -> AfterStock:
    """Stock gives the count, since it remembers the one that it gave for the same tensor."""
    require_kernel_for(x, REALS | BOOL)

    def correct(stock: Sequence[Tensor]) -> tuple[Any, ...]:
        values, absent = stock[0], nothing(torch.int64)
        inverse, counts = contiguous_like(x, torch.int64), contiguous_like(values, torch.int64)
        return values, inverse if with_inverse else absent, counts if with_counts else absent

    return AfterStock(correct)


@kernel("unique_consecutive")
def unique_consecutive(
    on: Target, self: Tensor, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Spec, ...] | AfterStock | Through:
    if dim is None:
        return _unique_values(self, return_inverse, return_counts)
    if dim == 0 and self.ndim == 1:
        return Through("aten.unique_consecutive.default", (self, return_inverse, return_counts))
    return _unique_slices("aten.unique_consecutive.default", self, dim)


@kernel("_unique2")
def unique2(on: Target, self: Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> AfterStock:
    return _unique_values(self, return_inverse, return_counts)


@kernel("_unique")
def unique(on: Target, self: Tensor, sorted: bool, return_inverse: bool) -> Through:
    return Through("aten._unique2.default", (self, sorted, return_inverse), lambda results: results[:2])


@kernel("masked_select", out=Out(apart=True), dtypes=ARITHMETIC, source="TensorAdvancedIndexing.cpp")
def masked_select(on: Target, self: Tensor, mask: Tensor) -> Spec | AsStock:
    require_dtype(mask, BOOL, "mask")
    sizes = broadcast(self.shape, mask.shape)
    if all_same(sizes, self.shape) is True or is_empty(sizes):
        return AsStock()
    # Stock takes the elements of `self` for the most that can be selected.
    return new([unbacked_size("aten.masked_select.default", most=product(sizes))], self.dtype)


@kernel("bincount")
def bincount(on: Target, self: Tensor, weights: Tensor | None, minlength: Int) -> Spec | AfterStock:
    require_ndim(self, [1])
    require_kernel_for(self, INTS)
    require(minlength >= 0, lambda: f"minlength cannot be negative, got {minlength}")
    if is_empty(self.shape) if weights is None or any_unbacked(*self.shape) else surely(self.shape[0] == 0):
        return new([minlength], torch.int64)
    dtype = torch.int64
    if weights is not None:
        require_sizes(weights, self.shape, "weights")
        dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    return AfterStock(lambda stock: stock if stock.dtype == dtype else contiguous_like(stock, dtype))


@kernel("repeat_interleave.Tensor")
def repeat_interleave(on: Target, repeats: Tensor, output_size: Int | None) -> Spec | AsStock:
    require_ndim(repeats, [1], "repeats")
    if is_empty(repeats.shape):
        return contiguous_like(repeats)
    if output_size is not None:  # Without repeats, eager ignores it.
        require(implies(output_size != 0, has_elements(repeats.shape)), lambda: f"no repeats add up to {output_size}")
    require_kernel_for(repeats, INTS if on.release >= versions.REPEATS_MAY_BE_NARROW else INDICES)
    return AsStock()
