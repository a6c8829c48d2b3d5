"""Every batch norm overload. Mirrors Normalization.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, has_elements
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_numel,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.forms import Function, Out
from fakekernels.rules.results import (
    Spec,
    formatted,
    is_contiguous,
    like,
    masked,
    new,
    nothing,
    spec_of,
    suggested_format,
)

Maybe = Tensor | None


def parameter_dtype(x: Tensor, *parameters: Maybe) -> torch.dtype:
    """That of a normalisation's parameters and statistics: the input's, or float32 beside a half input."""
    require_kernel_for(x, FLOATS)
    given = [each for each in parameters if each is not None]
    if not given:
        return x.dtype
    require_dtype(given[0], {x.dtype, accumulator(x.dtype)}, "a parameter")
    require_same_dtype(*given)
    return given[0].dtype


def _dense_format(x: Tensor) -> torch.memory_format | None:
    if is_contiguous(x):
        return torch.contiguous_format
    return dense.CHANNELS_LAST_FORMATS[x.ndim] if dense.is_channels_last(x.shape, x.stride()) else None


def _require_vectors(*parameters: Maybe | Spec) -> None:
    is_met = all(each is None or len(spec_of(each).sizes) == 1 for each in parameters)
    require(is_met, lambda: "per-channel tensors need one dim")


def _channels(x: Tensor, *parameters: Maybe) -> Int:
    require_min_ndim(x, 2, error=IndexError)
    _require_vectors(*parameters)
    for parameter in parameters:
        require_numel(parameter, x.shape[1], "a per-channel tensor")
    return x.shape[1]


@kernel("native_batch_norm", "_native_batch_norm_legit", out=Out(contiguous=True))
def batch_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, training: bool, *options: float
) -> tuple[Spec, ...]:
    parameters = weight, bias, mean, variance
    channels, dtype = _channels(x, *parameters), parameter_dtype(x, *parameters)
    require(training or (mean is not None and variance is not None), lambda: "evaluation needs the running statistics")
    require(not training or has_elements(x.shape), lambda: f"training needs at least one element, got {shape(x)}")
    memory_format = _dense_format(x) if all(each is None or is_contiguous(each) for each in parameters) else None
    saved = new([channels if training else 0], dtype)
    return formatted(x.shape, x.dtype, memory_format or suggested_format(x)), saved, saved


@kernel("_native_batch_norm_legit.no_stats", out=Out(contiguous=True))
def without_statistics(x: Tensor, weight: Maybe, bias: Maybe, training: bool, *options: float) -> tuple[Spec, ...]:
    return batch_norm(x, weight, bias, None, None, training)


@kernel("_native_batch_norm_legit_no_training")
def in_evaluation(x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, *_: float) -> tuple[Spec, ...]:
    return batch_norm(x, weight, bias, mean, variance, False)


@kernel("_batch_norm_with_update", out=Out(contiguous=True))
def with_update(x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, *_: float) -> tuple[Spec, ...]:
    return *batch_norm(x, weight, bias, mean, variance, True), nothing(torch.uint8)


@kernel("_batch_norm_no_update")
def no_update(*args: Any) -> tuple[Spec, ...]:
    return *in_evaluation(*args), nothing(torch.uint8)


def _functional(mutating: Function) -> Function:
    def rule(x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, variance: Tensor, *options: Any) -> tuple[Spec, ...]:
        copies = like(mean), like(variance)
        return *mutating(x, weight, bias, *copies, *options), *copies

    return rule


kernel("_native_batch_norm_legit_functional")(_functional(batch_norm))
kernel("_batch_norm_with_update_functional")(_functional(with_update))


@kernel("batch_norm_update_stats")
def update_statistics(x: Tensor, mean: Maybe, variance: Maybe, momentum: float) -> tuple[Spec, ...]:
    return batch_norm(x, None, None, mean, variance, True)[1:]


@kernel("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    mean: Maybe,
    variance: Maybe,
    saved_mean: Maybe,
    saved_spread: Maybe,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
    *reserve: Tensor,
) -> tuple[Spec | None, ...]:
    used = (saved_mean, saved_spread) if training else (mean, variance)
    channels = _channels(x, weight, *used)
    _require_vectors(mean, variance, saved_mean, saved_spread)
    dtype = parameter_dtype(x, weight, mean, variance, saved_mean, saved_spread)
    require_same_dtype(x, grad)
    require_sizes(grad, x.shape, "the gradient")
    memory_format = suggested_format(x)
    if _dense_format(grad) and suggested_format(grad) == memory_format:
        memory_format = _dense_format(x) or memory_format
    per_channel = new([channels], dtype)
    return masked((formatted(x.shape, x.dtype, memory_format), per_channel, per_channel), wanted)
