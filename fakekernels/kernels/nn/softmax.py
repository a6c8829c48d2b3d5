"""Softmax, plain and masked."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import is_empty
from fakekernels.rules.checks import (
    require_choice,
    require_dtype,
    require_kernel_for,
    require_of_device,
    require_same_dtype,
    require_sizes,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, FLOATS
from fakekernels.rules.results import Defer, Spec, contiguous_like, like, made_contiguous, new
from fakekernels.target import Target

kernel = Family(__name__, "SoftMax.cpp")


@kernel("_softmax", "_log_softmax")
def softmax(on: Target, self: Tensor, dim: int, half_to_float: bool) -> Spec:
    wrap_dim(dim, self.ndim)
    require_of_device(not half_to_float, lambda: "half_to_float is not supported on CPU")
    if self.dtype not in FLOATS and not is_empty(self.shape):
        require_kernel_for(self, FLOATS)
    return contiguous_like(self)


@kernel("_log_softmax_backward_data")
def log_softmax_backward_data(
    on: Target, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Spec | Defer:
    if input_dtype == torch.float16 and grad_output.dtype == torch.float32 and output.dtype == torch.float32:
        return Defer("the backward of half_to_float is not modelled")
    if not is_empty(output.shape):
        require_same_dtype(grad_output, output)
    return softmax(on, grad_output, dim, False)


@kernel("_softmax_backward_data")
def softmax_backward_data(
    on: Target, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Spec | Defer:
    require_sizes(grad_output, output.shape, "the gradient")
    return log_softmax_backward_data(on, grad_output, output, dim, input_dtype)


@kernel("_masked_softmax")
def masked_softmax(on: Target, self: Tensor, mask: Tensor, dim: int | None, mask_type: int | None) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_choice(mask_type, (0, 1, 2), "mask_type")
    if mask_type == 2 or self.ndim != 4 or mask.ndim != 2:
        require_sizes(mask, self.shape, "mask")
    wrap_dim(dim or 0, self.ndim)
    require_kernel_for(self, FLOATS)
    return like(self)


@kernel("_masked_softmax_backward")
def masked_softmax_backward(on: Target, grad_output: Tensor, output: Tensor, mask: Tensor, dim: int | None) -> Spec:
    masked_softmax(on, grad_output, mask, dim, 2)
    require_same_dtype(grad_output, output)
    return like(made_contiguous(grad_output) if grad_output.ndim else new([1], grad_output.dtype))
