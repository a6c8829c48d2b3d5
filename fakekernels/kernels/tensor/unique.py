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
    equals,
    has_elements,
    hints,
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
    require_lengths_not_negative,
    require_min_ndim,
    require_ndim,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import ARITHMETIC, BOOL, INDICES, INTS, REALS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import (
    AfterStock,
    AsStock,
    Resized,
    Spec,
    Through,
    contiguous_like,
    matrices,
    new,
    nothing,
    unbacked_size,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Unique.cpp, SummaryOps.cpp, Repeat.cpp", CPU | CUDA)


def _unique_slices(on: Target, op: str, x: Tensor, dim: int, with_inverse: bool, with_counts: bool) -> tuple[Spec, ...]:
    """The CPU stacks the slices and moves them back to `dim`. It gives inverse and counts even if not asked for."""
    require_min_ndim(x, 1, error=IndexError)
    dim = wrap_dim(dim, x.ndim)
    others = [each for each in range(x.ndim) if each != dim]
    require(has_elements([x.shape[each] for each in others]), lambda: f"only dim {dim} may be empty, got {shape(x)}")
    require_kernel_for(x, REALS | BOOL)
    length = x.shape[dim]
    if is_empty([length]) if any_unbacked(length) else surely(length == 0):
        return contiguous_like(x), nothing(torch.int64), nothing(torch.int64)
    count = unbacked_size(op, most=length)
    sizes = with_size(x.shape, dim, count)
    inverse, counts, absent = new([length], torch.int64), new([count], torch.int64), nothing(torch.int64)
    if on.is_cuda:
        return new(sizes, x.dtype), inverse if with_inverse else absent, counts if with_counts else absent
    return Spec(sizes, dense.in_order(sizes, [dim, *others]), x.dtype), inverse, counts


@kernel("unique_dim")
def unique_dim(
    on: Target, self: Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool
) -> tuple[Spec, ...]:
    return _unique_slices(on, "aten.unique_dim.default", self, dim, return_inverse, return_counts)


@kernel("unique_dim_consecutive")
def unique_dim_consecutive(
    on: Target, self: Tensor, dim: int, return_inverse: bool, return_counts: bool
) -> tuple[Spec, ...]:
    return _unique_slices(on, "aten.unique_dim.default", self, dim, return_inverse, return_counts)


def _unique_values(on: Target, x: Tensor, with_inverse: bool, with_counts: bool, sorts: bool) -> AfterStock:
    """Stock gives the count, since it remembers the one that it gave for the same tensor."""
    require_kernel_for(x, REALS | BOOL)
    tallies = sorts and on.is_cuda and x.dtype == torch.bool and not is_empty(x.shape)  # A kernel of its own.
    with_inverse = with_inverse or (on.is_cuda and is_empty(x.shape))

    def correct(stock: Sequence[Tensor]) -> tuple[Any, ...]:
        values, absent = stock[0], nothing(torch.int64)
        inverse, counts = contiguous_like(x, torch.int64), contiguous_like(values, torch.int64)
        if tallies:
            return values, inverse if with_inverse else None, counts
        return values, inverse if with_inverse else absent, counts if with_counts else absent

    return AfterStock(correct)


@kernel("unique_consecutive")
def unique_consecutive(
    on: Target, self: Tensor, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Spec, ...] | AfterStock | Through:
    if dim is None:
        return _unique_values(on, self, return_inverse, return_counts, sorts=False)
    if dim == 0 and self.ndim == 1 and not on.is_cuda:
        return Through("aten.unique_consecutive.default", (self, return_inverse, return_counts))
    return _unique_slices(on, "aten.unique_consecutive.default", self, dim, return_inverse, return_counts)


@kernel("_unique2")
def unique2(on: Target, self: Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> AfterStock:
    return _unique_values(on, self, return_inverse, return_counts, sorts=True)


@kernel("_unique")
def unique(on: Target, self: Tensor, sorted: bool, return_inverse: bool) -> Through:
    return Through("aten._unique2.default", (self, sorted, return_inverse, False), lambda results: results[:2])


@kernel("nonzero", devices=CUDA, source="cuda/Nonzero.cu", out=None)
def nonzero(on: Target, self: Tensor) -> Spec | AsStock:
    """Stock's count is remembered for the tensor, and its layout is right unless there are no elements."""
    return Spec([0, self.ndim], (1, 1), torch.int64) if is_empty(self.shape) else AsStock()


@kernel("nonzero_static", devices=CUDA, source="cuda/Nonzero.cu", out=None)
def nonzero_static(on: Target, self: Tensor, size: Int, fill_value: int) -> Spec | AsStock:
    return Spec([size, self.ndim], (1, 1), torch.int64) if is_empty([size]) else AsStock()


@kernel("nonzero_static.out", devices=CUDA, source="cuda/Nonzero.cu")
def nonzero_static_out(
    on: Target, self: Tensor, size: Int, fill_value: int, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    """An out tensor that does not fit is resized to the transpose, and left so."""
    require_lengths_not_negative([size])
    fits = surely(all_same(out[0].shape, [size, self.ndim]))
    return into(out[0], new([size, self.ndim] if fits else [self.ndim, size], torch.int64))


@kernel("nonzero.out", devices=CUDA, source="cuda/Nonzero.cu")
def nonzero_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> Through:
    """The kernel writes the transpose. An out tensor that it can use for that becomes a view of it."""

    def finish(result: Tensor) -> Tensor | Resized:
        written = into(out[0], result)
        if hints(out[0].shape[1:]) != [self.ndim] or not dense.is_column_major(out[0].shape, out[0].stride()):
            return written
        is_square = equals(out[0].shape[0], self.ndim)
        transposed = matrices(result.shape, result.dtype)
        return Resized(out[0], transposed._replace(strides=out[0].stride()[::-1]) if is_square else transposed)

    return Through("aten.nonzero.default", (self,), finish)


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
    require_kernel_for(repeats, INTS if on.release >= versions.REPEATS_MAY_BE_NARROW and not on.is_cuda else INDICES)
    return AsStock()
