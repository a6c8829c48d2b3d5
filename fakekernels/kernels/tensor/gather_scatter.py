"""gather, scatter, take and put. Mirrors ScatterGatherChecks.h and TensorAdvancedIndexing.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.tensor.indexing import size_along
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
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, INDICES, MODELLED, NUMBERS, REALS
from fakekernels.rules.elementwise import iterate
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec, contiguous_like, like


def _require_within(index: Tensor, x: Tensor, name: str, skipped: int | None = None) -> None:
    """An index with elements has as many dims as `x`, and is nowhere larger but in the skipped dim."""
    require(max(index.ndim, 1) == max(x.ndim, 1), lambda: f"index of {shape(index)} needs as many dims as {name}")
    for dim in range(max(x.ndim, 1)):
        if dim != skipped and not is_identical(size := size_along(index, dim), limit := size_along(x, dim)):
            require(size <= limit, lambda: f"index of {shape(index)} is larger than {name} of {shape(x)}")


@kernel("gather", out=Out(apart=True))
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Spec:
    dim = wrap_dim(dim, x.ndim)
    if not is_empty(index.shape):
        require_dtype(index, INDICES, "index")
        _require_within(index, x, "the input", dim)
        require_indexable(x.shape, index.shape)
    return contiguous_like(index, x.dtype)


@kernel("scatter.src", "scatter.value", "scatter_add", out=Out(apart=True))
def scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Spec:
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


@kernel("scatter.reduce", "scatter.value_reduce", out=Out(apart=True))
def scatter_combining(x: Tensor, dim: int, index: Tensor, source: Any, reduction: str) -> Spec:
    require_choice(reduction, ("add", "multiply"), "reduce")
    return scatter(x, dim, index, source)


@kernel("scatter_reduce.two", out=Out(apart=True))
def scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str, include_self: bool) -> Spec:
    require_choice(reduction, ("sum", "prod", "mean", "amax", "amin", "max", "min"), "reduce")
    if not is_empty(index.shape):
        require_kernel_for(x, {"sum": MODELLED, "prod": MODELLED, "mean": NUMBERS}.get(reduction, REALS | BOOL))
    return scatter(x, dim, index, source)


def _require_flat_index(x: Tensor, index: Tensor) -> None:
    require_dtype(index, {torch.int64}, "index")
    require_indexable(x.shape, index.shape, IndexError)


def _take_into(x: Tensor, index: Tensor) -> Spec:
    _require_flat_index(x, index)
    return iterate([index], x.dtype)


@kernel("take", out=Out(apart=True, rule=_take_into))
def take(x: Tensor, index: Tensor) -> Spec:
    _require_flat_index(x, index)
    return contiguous_like(index, x.dtype)


@kernel("put", out=Out(apart=True))
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Spec:
    _require_flat_index(x, index)
    require_same_dtype(x, source)
    require_numel(source, index.numel(), "source", IndexError)
    return like(x)
