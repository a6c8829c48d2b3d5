"""Cumulative sums, products and extremes."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.tensor.reductions.over_dims import summed_dtype
from fakekernels.layouts.symbolic import is_empty
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_same_dtype,
    require_writable,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, NUMBERS, REALS
from fakekernels.rules.registry import INDUCTOR_FAILS
from fakekernels.rules.results import Spec, contiguous_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ReduceOps.cpp", CPU | CUDA)


@kernel("cumsum", "cumprod", out=None, in_place=False)
def cumsum(on: Target, self: Tensor, dim: int, dtype: torch.dtype | None) -> Spec:
    wrap_dim(dim, self.ndim)
    if self.ndim and not is_empty(self.shape):
        require_kernel_for(summed_dtype(self, dtype), NUMBERS)
    return contiguous_like(self, summed_dtype(self, dtype))


@kernel("cumsum_", "cumprod_")
def cumsum_in_place(on: Target, self: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    wrap_dim(dim, self.ndim)
    require(dtype in (None, self.dtype), lambda: f"cannot accumulate as {dtype} within a tensor of {self.dtype}")
    if self.ndim and not is_empty(self.shape):
        require_kernel_for(self, NUMBERS)
        require_writable(self)
    return self


@kernel("_logcumsumexp")
def logcumsumexp_kernel(on: Target, self: Tensor, dim: int) -> Spec:
    wrap_dim(dim, self.ndim)
    if not on.is_cuda or (self.ndim and not is_empty(self.shape)):
        require_kernel_for(self, INEXACT)
    return contiguous_like(self)


@kernel("logcumsumexp")
def logcumsumexp(on: Target, self: Tensor, dim: int) -> Spec:
    if on.release >= versions.LOGCUMSUMEXP_CHECKS_DTYPE:
        require_kernel_for(self, INEXACT)
    return logcumsumexp_kernel(on, self, dim)


@kernel("cummax", "cummin")
def cummax(on: Target, self: Tensor, dim: int) -> tuple[Spec, Spec]:
    if not is_empty(self.shape):
        wrap_dim(dim, self.ndim)
        if self.ndim:
            require_kernel_for(self, REALS | BOOL)
    return contiguous_like(self), contiguous_like(self, torch.int64)


@kernel("_cummax_helper", "_cummin_helper", not_compiled=INDUCTOR_FAILS)
def cummax_helper(on: Target, self: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    require_kernel_for(self, REALS | BOOL)
    require_same_dtype(self, values)
    require_dtype(indices, {torch.int64}, "indices")
