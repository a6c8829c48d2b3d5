"""Softmax, plain and masked."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import is_empty, surely
from fakekernels.rules.checks import (
    broadcast,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_launchable,
    require_of_device,
    require_same_dtype,
    require_sizes,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, FLOATS
from fakekernels.rules.results import AsStock, Defer, Spec, contiguous_like, is_contiguous, like, made_contiguous, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "SoftMax.cpp", CPU | CUDA)

_WARP_ELEMENTS, _WARP_BYTES = 1024, 4096


@kernel("_softmax", "_log_softmax")
def softmax(on: Target, self: Tensor, dim: int, half_to_float: bool) -> Spec:
    wrap_dim(dim, self.ndim)
    if half_to_float:
        require_of_device(on.is_cuda and self.dtype == torch.float16, lambda: "half_to_float needs float16 on CUDA")
        return contiguous_like(self, torch.float32)
    if self.dtype not in FLOATS and not is_empty(self.shape):
        require_kernel_for(self, FLOATS)
    return contiguous_like(self)


@kernel("_safe_softmax", out=None, source="transformers/attention.cpp")
def safe_softmax(on: Target, self: Tensor, dim: int, dtype: torch.dtype | None) -> AsStock:
    if dtype is None:
        softmax(on, self, dim, False)
    return AsStock()


@kernel("_log_softmax_backward_data")
def log_softmax_backward_data(
    on: Target, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Spec | Defer:
    if input_dtype == torch.float16 and grad_output.dtype == torch.float32 and output.dtype == torch.float32:
        if not on.is_cuda:
            return Defer("the backward of half_to_float is not modelled")
        return softmax(on, grad_output, dim, False)._replace(dtype=input_dtype)
    if on.is_cuda:
        require_dtype(input_dtype, {grad_output.dtype}, "input_dtype")
        if not is_empty(grad_output.shape):
            wrap_dim(dim, output.ndim)
    if not is_empty(output.shape):
        require_same_dtype(grad_output, output)
    return softmax(on, grad_output, dim, False)


@kernel("_softmax_backward_data")
def softmax_backward_data(
    on: Target, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Spec | Defer:
    require_sizes(grad_output, output.shape, "the gradient")
    return log_softmax_backward_data(on, grad_output, output, dim, input_dtype)


def _fits_a_warp(x: Tensor, dim: int | None) -> bool:
    """Otherwise CUDA fills the masked scores and takes a plain softmax."""
    length = x.shape[-1] if x.ndim else 1
    return dim in (None, max(x.ndim, 1) - 1) and surely(length <= min(_WARP_ELEMENTS, _WARP_BYTES // x.itemsize))


@kernel("_masked_softmax")
def masked_softmax(on: Target, self: Tensor, mask: Tensor, dim: int | None, mask_type: int | None) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_choice(mask_type, (0, 1, 2), "mask_type")
    if mask_type == 2 or self.ndim != 4 or mask.ndim != 2:
        require_sizes(mask, self.shape, "mask")
    wrap_dim(dim or 0, self.ndim)
    require_kernel_for(self, FLOATS)
    if on.is_cuda and mask.ndim == self.ndim and _fits_a_warp(self, dim):  # An empty mask counts as contiguous.
        require_launchable(on, self.shape[:-1])
    if on.is_cuda and not (_fits_a_warp(self, dim) and is_contiguous(mask) and (mask.ndim == self.ndim or mask_type)):
        return new(self.shape or [1], self.dtype)
    require_launchable(on, self.shape[:-1])
    return like(self)


@kernel("_masked_softmax_backward")
def masked_softmax_backward(on: Target, grad_output: Tensor, output: Tensor, mask: Tensor, dim: int | None) -> Spec:
    if on.is_cuda and is_empty(grad_output.shape):
        return like(grad_output)
    masked_softmax(on, grad_output, mask, dim, 2)
    require_same_dtype(grad_output, output)
    if on.is_cuda and grad_output.ndim:
        broadcast(grad_output.shape, output.shape)
        wrap_dim(dim or 0, output.ndim)
        return like(grad_output) if _fits_a_warp(output, dim) else contiguous_like(grad_output)
    return like(made_contiguous(grad_output) if grad_output.ndim else new([1], grad_output.dtype))
