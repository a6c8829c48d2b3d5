"""Distances between rows."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import has_elements, hint, is_empty, same, surely
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_launchable,
    require_min_ndim,
    require_ndim,
    require_same_dtype,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, HALVES
from fakekernels.rules.results import AsStock, Spec, contiguous_like, is_contiguous, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Distance.cpp", CPU | CUDA)


_MOST_ROWS_COMPARED = 25  # With more, Euclidean distances come from a matrix product.


@kernel("_cdist_forward")
def cdist_forward(on: Target, x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Spec:
    require_min_ndim(x1, 2, "x1")
    require_min_ndim(x2, 2, "x2")
    require(same(x1.shape[-1], x2.shape[-1]), lambda: f"the rows of {shape(x1)} and {shape(x2)} differ in length")
    for each in (x1, x2):
        require_dtype(each, FLOATS)
    require(p >= 0, lambda: f"p cannot be negative, got {p}")
    require_choice(compute_mode or 0, (0, 1, 2), "compute_mode")
    sizes = [*broadcast(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-2]]
    if (x1.dtype in HALVES or x1.dtype != x2.dtype) and not is_empty([*sizes, x1.shape[-1]]):
        require_same_dtype(x1, x2)
        is_long = any(surely(rows > _MOST_ROWS_COMPARED) for rows in sizes[-2:])
        if not (p == 2 and (compute_mode == 1 or (not compute_mode and is_long))):
            require_kernel_for(x1, FULL_FLOATS)
    return new(sizes, x1.dtype)


@kernel("_euclidean_dist")
def euclidean_dist(on: Target, x1: Tensor, x2: Tensor) -> AsStock:
    require_dtype(x1, FLOATS)
    return AsStock()


@kernel("_cdist_backward")
def cdist_backward(on: Target, grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Spec:
    batch = broadcast(x1.shape[:-2], x2.shape[:-2])
    if not surely(has_elements([*batch, *x1.shape[-2:], x2.shape[-2]])):
        return like(x1)
    require_kernel_for(x1, FULL_FLOATS)
    return new([*batch, *x1.shape[-2:]], x1.dtype)


@kernel("_pdist_forward")
def pdist_forward(on: Target, self: Tensor, p: float) -> Spec:
    require_min_ndim(self, 1, error=IndexError)
    if hint(self.shape[0]) > 1:
        require_min_ndim(self, 2, error=IndexError)
    require(is_contiguous(self), lambda: f"the input must be contiguous, got strides {self.stride()}")
    rows = self.shape[0]
    if hint(rows) > 1 and not is_empty(self.shape):
        require_kernel_for(self, FULL_FLOATS)
    return new([rows * (rows - 1) // 2], self.dtype)


@kernel("_pdist_backward")
def pdist_backward(on: Target, grad_output: Tensor, self: Tensor, p: float, pdist: Tensor) -> Spec:
    require(is_contiguous(self) and is_contiguous(pdist), lambda: "the input and its distances must be contiguous")
    is_run = p != 0 and not is_empty([*grad_output.shape, *self.shape])
    if is_run or not on.is_cuda:
        require_kernel_for(self, FULL_FLOATS)
    if is_run:
        require_same_dtype(self, grad_output, pdist)
        require_min_ndim(grad_output, 1, "the gradient", IndexError)
        require_min_ndim(self, 2, error=IndexError)
        require_launchable(on, pdist.shape)
        if on.is_cuda and self.ndim > 2:  # The sum of its buffer resizes the result.
            return new(self.shape[:2], self.dtype)
    with unchecked():
        require_ndim(self, [2])
    return contiguous_like(self)


@kernel("dist", out=None, source="ReduceOps.cpp")
def dist(on: Target, self: Tensor, other: Tensor, p: Any) -> AsStock:
    require(torch.bool not in (self.dtype, other.dtype), lambda: "bool tensors cannot be subtracted")
    return AsStock()
