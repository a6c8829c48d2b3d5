"""Operators that take a vector of indices along one dim: index_select, index_add and the like."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.tensor.indexing.advanced import require_filler
from fakekernels.layouts.symbolic import Int, hint, is_empty, with_size
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_dtype,
    require_fits,
    require_indexable,
    require_kernel_for,
    require_ndim,
    require_numel,
    require_of_device,
    require_same_dtype,
    require_selectable,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, HALVES, INDICES, MODELLED, NUMBERS, REALS, DTypes, common_dtype
from fakekernels.rules.forms import Out
from fakekernels.rules.results import (
    Spec,
    contiguous_like,
    is_contiguous,
    like,
    new,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorAdvancedIndexing.cpp", CPU | CUDA)


def _require_index_vector(index: Tensor, allowed: DTypes = INDICES) -> None:
    require_ndim(index, (0, 1), "index", IndexError)
    require_dtype(index, allowed, "index")


@kernel("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(on: Target, self: Tensor, dim: int, index: Tensor, value: Any) -> Spec:
    wrap_dim(dim, self.ndim)
    _require_index_vector(index, frozenset({torch.int64}))
    require(
        self.is_complex() or not common_dtype(on, [value]).is_complex,
        lambda: f"a complex value cannot fill {self.dtype}",
    )
    require_filler(value, self.dtype)
    if self.ndim:
        require_indexable([self.shape[dim]], [*index.shape, *with_size(self.shape, dim % self.ndim, 1)])
    return like(self)


def size_along(x: Tensor, dim: int) -> Int:
    return x.shape[dim] if x.ndim else 1


@kernel("index_select", out=Out(apart=True))
def index_select(on: Target, self: Tensor, dim: int, index: Tensor) -> Spec:
    dim = wrap_dim(dim, self.ndim)
    is_unread = on.is_cuda and is_empty([*index.shape, *with_size(self.shape, dim, 1)])
    _require_index_vector(index, MODELLED if is_unread else INDICES)
    if self.ndim == 0:
        require_numel(index, 1, "an index into a scalar", IndexError)
        return new((), self.dtype)
    require_selectable(on, self, dim, index)
    return new(with_size(self.shape, dim, index.numel()), self.dtype)


def _require_slices(on: Target, x: Tensor, dim: int, index: Tensor, source: Tensor, allowed: DTypes = INDICES) -> None:
    dim = wrap_dim(dim, x.ndim)
    _require_index_vector(index, allowed)
    require_same_dtype(x, source)
    require_sizes(source, with_size(x.shape, dim, index.numel()) if x.ndim else (), "source")
    require_numel(index, size_along(source, dim), "index", IndexError)
    if x.ndim == 1 and not on.is_cuda:
        require_indexable(x.shape, index.shape)


@kernel("index_add", out=Out(apart=True))
def index_add(on: Target, self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Spec:
    _require_slices(on, self, dim, index, source)
    require_fits(alpha, self.dtype, "alpha")
    may_scatter = on.is_cuda and on.release >= versions.CUDA_INDEX_ADD_SCATTERS and self.dtype in REALS
    if may_scatter and wrap_dim(dim, self.ndim) == 0 and (alpha == 1) is True and is_contiguous(index):
        require_indexable(self.shape[:1], source.shape)
    return contiguous_like(self)


@kernel("index_reduce", out=Out(apart=True))
def index_reduce(
    on: Target, self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Spec:
    require_choice(reduce, ("prod", "mean", "amax", "amin"), "reduce")
    _require_slices(on, self, dim, index, source)
    if on.is_cuda:
        if not include_self or not is_empty(source.shape):
            require_kernel_for(self, REALS)
        return contiguous_like(self)
    require_indexable([size_along(self, dim)], index.shape)
    if (
        reduce == "prod"
        and self.dtype in HALVES
        and self.ndim > 1
        and hint(index.numel()) > 1
        and not is_empty(self.shape)
    ):
        # The half kernel takes such a slice for a number and drops it, from an iterator that the next slice needs.
        dims = (at for at in range(self.ndim) if at != dim % self.ndim)
        varies = any(hint(source.shape[at]) > 1 and hint(source.stride(at)) for at in dims)
        require_of_device(
            varies, lambda: f"cannot multiply {self.dtype} by slices of a single element, got {shape(source)}"
        )
    is_sliced = self.ndim > 1 and include_self  # Slices are combined by elementwise operators, which take more dtypes.
    require_kernel_for(self, {"prod": MODELLED, "mean": NUMBERS}.get(reduce, REALS | BOOL) if is_sliced else REALS)
    return contiguous_like(self)


@kernel("index_copy", out=Out(apart=True))
def index_copy(on: Target, self: Tensor, dim: int, index: Tensor, source: Tensor) -> Spec:
    if self.ndim and source.ndim:
        _require_slices(on, self, dim, index, source, frozenset({torch.int64}))
        return contiguous_like(self)
    _require_index_vector(index, frozenset({torch.int64}))
    require(self.ndim + source.ndim <= 1, lambda: f"slices of {shape(source)} do not fit {shape(self)}")
    wrap_dim(dim, self.ndim)
    require_same_dtype(self, source)
    require_numel(index, size_along(source, wrap_dim(dim, source.ndim)), "index", IndexError)
    return contiguous_like(self)
