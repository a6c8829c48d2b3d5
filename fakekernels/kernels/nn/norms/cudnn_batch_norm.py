"""Batch norm by cuDNN, and the overloads that choose between it and PyTorch's own CUDA kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.norms.batch_norm_cuda import native_batch_norm_backward, normalised
from fakekernels.layouts.symbolic import all_same, has_elements, surely
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_numel,
    require_of_device,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import (
    AfterStock,
    Defer,
    Maybe,
    Spec,
    contiguous_like,
    is_contiguous,
    like,
    made_contiguous,
    new,
    nothing,
    spec_of,
    suggested_format,
    suggested_like,
)
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "cudnn/BatchNorm.cpp, Normalization.cpp", CUDA)

_MOST_BATCH = 880_801


def _require_operands(x: Tensor | Spec, weight: Tensor | Spec, *others: Maybe | Spec) -> None:
    x = spec_of(x)
    require(2 <= len(x.sizes) <= 5, lambda: f"the input needs 2 to 5 dims, got sizes {list(x.sizes)}")
    require_of_device(is_contiguous(x, suggested_format(x)), lambda: f"needs a dense input, got strides {x.strides}")
    require_of_device(has_elements(x.sizes), lambda: f"cuDNN needs elements, got sizes {list(x.sizes)}")
    require_dtype(x, FLOATS)
    require_dtype(weight, {torch.float32 if x.dtype == torch.float16 else x.dtype}, "weight")
    for each in (weight, *others):
        if each is not None:
            require_dtype(each, {weight.dtype}, "a per-channel tensor")
            require_numel(each, x.sizes[1], "a per-channel tensor")
            require_of_device(is_contiguous(each), lambda: "per-channel tensors must be contiguous")


def _by_cudnn(
    x: Tensor, weight: Tensor, bias: Maybe, mean: Maybe | Spec, variance: Maybe | Spec, training: bool
) -> tuple[Spec, ...]:
    require(bias is not None, lambda: "needs a bias")
    require(training or (mean is not None and variance is not None), lambda: "evaluation needs the running statistics")
    _require_operands(x, weight, bias, mean, variance)
    saved = new([x.shape[1] if training else 0], weight.dtype)
    return suggested_like(x), saved, saved


@kernel("cudnn_batch_norm", out=None)
def cudnn_batch_norm(
    on: Target,
    input: Tensor,
    weight: Tensor,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    exponential_average_factor: float,
    epsilon: float,
) -> tuple[Spec, ...]:
    """The reserve is empty, as stock has it. cuDNN may want one to train on channels-last halves."""
    return *_by_cudnn(input, weight, bias, running_mean, running_var, training), nothing(torch.uint8)


@kernel("cudnn_batch_norm.out", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_batch_norm_out(
    on: Target,
    input: Tensor,
    weight: Tensor,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    exponential_average_factor: float,
    epsilon: float,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor, ...] | Defer:
    """It resizes nothing."""
    if not surely(all_same(out[3].shape, [0])):
        return Defer("the kernel returns an empty reserve of its own, where a fake returns the out tensor")
    _by_cudnn(input, weight, bias, running_mean, running_var, training)
    return tuple(out)


@kernel("cudnn_batch_norm_backward")
def cudnn_batch_norm_backward(
    on: Target,
    input: Tensor,
    grad_output: Tensor,
    weight: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_var: Maybe,
    epsilon: float,
    reserveSpace: Maybe,
) -> tuple[Spec, ...]:
    _require_operands(input, made_contiguous(weight), save_mean, save_var)
    require_same_dtype(input, grad_output)
    require_sizes(grad_output, input.shape, "the gradient")
    return suggested_like(input), contiguous_like(weight), contiguous_like(weight)


def _cudnn_trains(on: Target, x: Tensor, weight: Tensor, eps: float) -> bool:
    if not on.cudnn or x.ndim < 3 or torch.bfloat16 in (x.dtype, weight.dtype) or not eps >= 0:
        return False
    return (x.dtype != torch.float16 or weight.dtype == torch.float32) and surely(x.shape[0] <= _MOST_BATCH)


def _updated(
    on: Target,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running: Sequence[Tensor | Spec],
    eps: float,
    copies: Sequence[Spec] = (),
) -> tuple[Spec, ...] | AfterStock:
    if weight is None or bias is None or not _cudnn_trains(on, x, weight, eps):
        return *normalised(x, weight, bias, running[0], running[1], training=True), nothing(torch.uint8), *copies
    results = _by_cudnn(x, weight, bias, running[0], running[1], training=True)
    return AfterStock(lambda stock: (*results, stock[3], *copies))  # Stock asks cuDNN for the reserve's size.


@kernel("_batch_norm_with_update", out=None)
def batch_norm_with_update(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Spec, ...] | AfterStock:
    return _updated(on, input, weight, bias, (running_mean, running_var), eps)


@kernel("_batch_norm_with_update_functional")
def batch_norm_with_update_functional(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Spec, ...] | AfterStock:
    copies = like(running_mean), like(running_var)
    return _updated(on, input, weight, bias, copies, eps, copies)


@kernel("batch_norm_backward")
def batch_norm_backward(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_var: Maybe,
    update: bool,
    eps: float,
    output_mask: Sequence[bool],
    reserve: Tensor,
) -> tuple[Spec | None, ...] | Defer:
    statistics = running_mean, running_var, save_mean, save_var
    if _cudnn_trains(on, input, weight, eps):
        return cudnn_batch_norm_backward(on, input, grad_out, weight, *statistics, eps, reserve)
    return native_batch_norm_backward(on, grad_out, input, weight, *statistics, update, eps, output_mask)
