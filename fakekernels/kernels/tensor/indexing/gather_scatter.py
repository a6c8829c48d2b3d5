"""gather, scatter, take and put."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.tensor.indexing.index_vectors import size_along
from fakekernels.layouts.symbolic import is_empty, is_identical
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_dtype,
    require_fits,
    require_indexable,
    require_kernel_for,
    require_numel,
    require_same_dtype,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INDICES, MODELLED, NUMBERS, REALS
from fakekernels.rules.elementwise import iterate
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec, contiguous_like, like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ScatterGatherChecks.h, TensorAdvancedIndexing.cpp", CPU | CUDA)


def _require_within(index: Tensor, x: Tensor, name: str, skipped: int | None = None) -> None:
    """An index with elements has as many dims as `x`, and is nowhere larger but in the skipped dim."""
    require(max(index.ndim, 1) == max(x.ndim, 1), lambda: f"index of {shape(index)} needs as many dims as {name}")
    for dim in range(max(x.ndim, 1)):
        if dim != skipped and not is_identical(size := size_along(index, dim), limit := size_along(x, dim)):
            require(size <= limit, lambda: f"index of {shape(index)} is larger than {name} of {shape(x)}")


@kernel("gather", out=Out(apart=True))
def gather(on: Target, self: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Spec:
    dim = wrap_dim(dim, self.ndim)
    if not is_empty(index.shape):
        require_dtype(index, INDICES, "index")
        _require_within(index, self, "the input", dim)
        require_indexable(self.shape, index.shape)
    return contiguous_like(index, self.dtype)


def _scattered(x: Tensor, dim: int, index: Tensor, source: Any) -> Spec:
    dim = wrap_dim(dim, x.ndim)
    if isinstance(source, Tensor):
        require_same_dtype(x, source)
    if not is_empty(index.shape):
        require_dtype(index, INDICES, "index")
        _require_within(index, x, "the input", dim)
        require_indexable(x.shape, index.shape)
        if isinstance(source, Tensor):
            _require_within(index, source, "src")
        else:
            require_fits(source, x.dtype)
    return contiguous_like(x)


@kernel("scatter.src", "scatter_add", out=Out(apart=True))
def scatter(on: Target, self: Tensor, dim: int, index: Tensor, src: Tensor) -> Spec:
    return _scattered(self, dim, index, src)


@kernel("scatter.value", out=Out(apart=True))
def scatter_value(on: Target, self: Tensor, dim: int, index: Tensor, value: Any) -> Spec:
    return _scattered(self, dim, index, value)


def _combined(on: Target, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str) -> Spec:
    require_choice(reduce, ("add", "multiply"), "reduce")
    if on.is_cuda and reduce == "multiply" and not is_empty(index.shape):
        require_kernel_for(x, REALS)
    return _scattered(x, dim, index, source)


@kernel("scatter.reduce", out=Out(apart=True))
def scatter_src_reduce(on: Target, self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Spec:
    return _combined(on, self, dim, index, src, reduce)


@kernel("scatter.value_reduce", out=Out(apart=True))
def scatter_value_reduce(on: Target, self: Tensor, dim: int, index: Tensor, value: Any, reduce: str) -> Spec:
    return _combined(on, self, dim, index, value, reduce)


@kernel("scatter_reduce.two", out=Out(apart=True))
def scatter_reduce(
    on: Target, self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Spec:
    require_choice(reduce, ("sum", "prod", "mean", "amax", "amin", "max", "min"), "reduce")
    if not is_empty(index.shape):
        on_cpu = {"prod": MODELLED, "mean": NUMBERS}.get(reduce, REALS | BOOL)
        require_kernel_for(self, MODELLED if reduce == "sum" else on.either(cpu=on_cpu, cuda=REALS))
    return _scattered(self, dim, index, src)


def _require_flat_index(x: Tensor, index: Tensor) -> None:
    require_dtype(index, {torch.int64}, "index")
    require_indexable(x.shape, index.shape, IndexError)


def _take_out(on: Target, self: Tensor, index: Tensor) -> Spec:
    _require_flat_index(self, index)
    return iterate([index], self.dtype)


@kernel("take", out=Out(apart=True, rule=_take_out))
def take(on: Target, self: Tensor, index: Tensor) -> Spec:
    _require_flat_index(self, index)
    return contiguous_like(index, self.dtype)


@kernel("put", out=Out(apart=True))
def put(on: Target, self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Spec:
    _require_flat_index(self, index)
    require_same_dtype(self, source)
    require_numel(source, index.numel(), "source", IndexError)
    return like(self)
