"""Operators whose sizes depend on data. Mirrors Unique.cpp, SummaryOps.cpp and Repeat.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.define import kernel
from fakekernels.kernels.dtypes import BOOL, INDICES, INTS, REALS
from fakekernels.kernels.require import (
    require,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.kernels.spec import AS_FUNCTIONAL, Spec, contiguous_like, new, nothing, unbacked_size
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, is_empty, with_size


def _unique_slices(op: Any, x: Tensor, dim: int) -> tuple[Spec, ...]:
    """The slices are stacked and then moved back to `dim`. Inverse and counts are given even if not asked for."""
    require_min_ndim(x, 1, error=IndexError)
    dim = wrap_dim(dim, x.ndim)
    others = [each for each in range(x.ndim) if each != dim]
    require(not is_empty([x.shape[each] for each in others]), lambda: f"only dim {dim} may be empty, got {shape(x)}")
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


@kernel("unique_consecutive")
def unique_consecutive(x: Tensor, with_inverse: bool, with_counts: bool, dim: int | None) -> tuple[Spec, ...]:
    if dim is None or (dim == 0 and x.ndim == 1):
        require_kernel_for(x, REALS | BOOL)
        return AS_FUNCTIONAL if dim is None else torch.ops.aten.unique_consecutive(x, with_inverse, with_counts)
    return _unique_slices(torch.ops.aten.unique_consecutive.default, x, dim)


@kernel("_unique")
def unique(x: Tensor, is_sorted: bool, with_inverse: bool) -> Any:
    require_kernel_for(x, REALS | BOOL)
    return torch.ops.aten._unique2(x, is_sorted, with_inverse)[:2]


@kernel("bincount")
def count_values(x: Tensor, weights: Tensor | None, least: Int) -> Spec:
    require_ndim(x, [1])
    require_kernel_for(x, INTS)
    require(least >= 0, lambda: f"minlength cannot be negative, got {least}")
    if is_empty(x.shape):
        return new([least], torch.int64)
    if weights is None:
        return AS_FUNCTIONAL
    require_sizes(weights, x.shape, "weights")
    return AS_FUNCTIONAL


@kernel("repeat_interleave.Tensor")
def repeat_indices(repeats: Tensor, total: Int | None) -> Spec:
    require_ndim(repeats, [1], "repeats")
    if is_empty(repeats.shape):
        return contiguous_like(repeats)
    require_kernel_for(repeats, INTS if versions.TORCH >= versions.REPEATS_MAY_BE_NARROW else INDICES)
    return AS_FUNCTIONAL
