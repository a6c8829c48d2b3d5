"""The steps of SyncBatchNorm. Some update running statistics unknown to their schemas, so none is compiled."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.norms.batch_norm import parameter_dtype
from fakekernels.kernels.nn.norms.batch_norm_cuda import (
    are_all_channels_last,
    reduced_gradients,
    require_planes,
    statistic_of,
    transformed,
    transformed_into,
)
from fakekernels.rules.checks import (
    require_dtype,
    require_kernel_for,
    require_launchable,
    require_ndim,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.results import Maybe, Resized, Spec, contiguous_like, like, new
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "cuda/Normalization.cu", CUDA)
_HIDDEN_WRITES = "Some of SyncBatchNorm's steps update running statistics unknown to their schemas."


def _require_statistics(x: Tensor, *statistics: Tensor) -> None:
    require_same_dtype(statistic_of(x, *statistics), *statistics)


@kernel("batch_norm_stats", not_compiled=_HIDDEN_WRITES)
def batch_norm_stats(on: Target, input: Tensor, eps: float) -> tuple[Spec, Spec]:
    statistic = statistic_of(input)
    if not are_all_channels_last(input, input):
        require_planes(input)
    return statistic, statistic


@kernel("batch_norm_gather_stats", not_compiled=_HIDDEN_WRITES)
def batch_norm_gather_stats(
    on: Target,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    count: int,
) -> tuple[Spec, Spec]:
    require_ndim(mean, [2], "mean")
    require_sizes(invstd, mean.shape, "invstd")
    for each in (running_mean, running_var):
        if each is not None:
            require_sizes(each, mean.shape[1:], "a running statistic")
    leading = input if running_mean is None else running_mean
    require_same_dtype(leading, running_var)
    require_kernel_for(leading, FLOATS)
    require_same_dtype(new((), accumulator(leading.dtype)), mean, invstd)
    return (new(mean.shape[1:], accumulator(leading.dtype)),) * 2


@kernel("batch_norm_gather_stats_with_counts", not_compiled=_HIDDEN_WRITES)
def batch_norm_gather_stats_with_counts(
    on: Target,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Spec, Spec]:
    require_sizes(counts, mean.shape[:1], "counts")
    require_same_dtype(input if running_mean is None else running_mean, counts)
    return batch_norm_gather_stats(on, input, mean, invstd, running_mean, running_var, momentum, eps, 0)


@kernel("batch_norm_elemt", not_compiled=_HIDDEN_WRITES, out=None)
def batch_norm_elemt(
    on: Target, input: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, invstd: Tensor, eps: float
) -> Spec:
    statistic_of(input, weight, bias, mean, invstd)
    return transformed(input, weight, bias, mean, invstd)


@kernel("batch_norm_elemt.out", not_compiled=_HIDDEN_WRITES)
def batch_norm_elemt_out(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    batch_norm_elemt(on, input, weight, bias, mean, invstd, eps)
    return transformed_into(out[0], input, weight, bias, mean, invstd)


@kernel("batch_norm_backward_reduce", not_compiled=_HIDDEN_WRITES)
def batch_norm_backward_reduce(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Maybe,
    input_g: bool,
    weight_g: bool,
    bias_g: bool,
) -> tuple[Spec | None, ...]:
    _require_statistics(input, mean, invstd)
    require_same_dtype(input, grad_out)
    require_sizes(grad_out, input.shape, "the gradient")
    sums = (
        statistic_of(input, weight) if input_g or are_all_channels_last(grad_out, input, weight, mean, invstd) else None
    )
    return sums, sums, *reduced_gradients(grad_out, input, weight, (mean, invstd), (weight_g, bias_g))


@kernel("batch_norm_backward_elemt", not_compiled=_HIDDEN_WRITES)
def batch_norm_backward_elemt(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Maybe,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Spec:
    _require_statistics(input, mean, invstd, sum_dy, sum_dy_xmu)
    require_same_dtype(input, grad_out)
    require_sizes(grad_out, input.shape, "the gradient")
    require_dtype(count, {torch.int32}, "count")
    statistic_of(input, weight)
    parameter_dtype(input, weight)
    if are_all_channels_last(grad_out, input, mean, invstd):
        require_launchable(on, input.shape)
        return like(input)
    require_planes(input)
    return contiguous_like(input)
