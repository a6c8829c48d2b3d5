"""Batch norm on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.forms import Out
from fakekernels.rules.results import (
    Maybe,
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
from fakekernels.target import Target

kernel = Family(__name__, "Normalization.cpp")


def parameter_dtype(x: Tensor, *parameters: Maybe | Spec) -> torch.dtype:
    """That of a normalisation's parameters and statistics: the input's, or float32 beside a half input."""
    require_kernel_for(x, FLOATS)
    given: list[Any] = [each for each in parameters if each is not None]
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


def _channels(x: Tensor, *parameters: Maybe | Spec) -> Int:
    require_min_ndim(x, 2, error=IndexError)
    with unchecked():
        for parameter in parameters:
            require_numel(parameter, x.shape[1], "a per-channel tensor")
    return x.shape[1]


def _normalised(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe | Spec, variance: Maybe | Spec, *, training: bool
) -> tuple[Spec, ...]:
    parameters = weight, bias, mean, variance
    _require_vectors(mean, variance)
    dtype, channels = parameter_dtype(x, *parameters), _channels(x, *parameters)
    require(training or (mean is not None and variance is not None), lambda: "evaluation needs the running statistics")
    require(not training or has_elements(x.shape), lambda: f"training needs at least one element, got {shape(x)}")
    memory_format = _dense_format(x) if all(each is None or is_contiguous(each) for each in parameters) else None
    if memory_format is None:  # The dense kernels only count those.
        _require_vectors(weight, bias)
    saved = new([channels if training else 0], dtype)
    return formatted(x.shape, x.dtype, memory_format or suggested_format(x)), saved, saved


def register_forward(kernel: Family, normalised: Callable[..., tuple[Spec, ...]], out: Out | None) -> None:
    """The overloads that differ between devices only in `normalised`."""

    @kernel("native_batch_norm", "_native_batch_norm_legit", out=out)
    def native_batch_norm(
        on: Target,
        input: Tensor,
        weight: Maybe,
        bias: Maybe,
        running_mean: Maybe,
        running_var: Maybe,
        training: bool,
        momentum: float,
        eps: float,
    ) -> tuple[Spec, ...]:
        return normalised(input, weight, bias, running_mean, running_var, training=training)

    @kernel("_native_batch_norm_legit.no_stats", out=out)
    def native_batch_norm_legit_no_stats(
        on: Target, input: Tensor, weight: Maybe, bias: Maybe, training: bool, momentum: float, eps: float
    ) -> tuple[Spec, ...]:
        return normalised(input, weight, bias, None, None, training=training)

    @kernel("_native_batch_norm_legit_no_training")
    def native_batch_norm_legit_no_training(
        on: Target,
        input: Tensor,
        weight: Maybe,
        bias: Maybe,
        running_mean: Tensor,
        running_var: Tensor,
        momentum: float,
        eps: float,
    ) -> tuple[Spec, ...]:
        return normalised(input, weight, bias, running_mean, running_var, training=False)

    @kernel("_native_batch_norm_legit_functional")
    def native_batch_norm_legit_functional(
        on: Target,
        input: Tensor,
        weight: Maybe,
        bias: Maybe,
        running_mean: Tensor,
        running_var: Tensor,
        training: bool,
        momentum: float,
        eps: float,
    ) -> tuple[Spec, ...]:
        copies = like(running_mean), like(running_var)
        return *normalised(input, weight, bias, *copies, training=training), *copies


register_forward(kernel, _normalised, Out(contiguous=True))


@kernel("_batch_norm_with_update", out=Out(contiguous=True))
def batch_norm_with_update(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Spec, ...]:
    return *_normalised(input, weight, bias, running_mean, running_var, training=True), nothing(torch.uint8)


@kernel("_batch_norm_no_update")
def batch_norm_no_update(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
) -> tuple[Spec, ...]:
    return *_normalised(input, weight, bias, running_mean, running_var, training=False), nothing(torch.uint8)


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
) -> tuple[Spec, ...]:
    copies = like(running_mean), like(running_var)
    return *_normalised(input, weight, bias, *copies, training=True), nothing(torch.uint8), *copies


@kernel("batch_norm_update_stats")
def batch_norm_update_stats(
    on: Target, input: Tensor, running_mean: Maybe, running_var: Maybe, momentum: float
) -> tuple[Spec, ...]:
    return _normalised(input, None, None, running_mean, running_var, training=True)[1:]


@kernel("native_batch_norm_backward")
def native_batch_norm_backward(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    weight: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_invstd: Maybe,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...]:
    running, saved = (running_mean, running_var), (save_mean, save_invstd)
    _require_vectors(weight, *running, *saved)
    dtype = parameter_dtype(input, weight, *running, *saved)
    channels = _channels(input, weight, *(saved if train else running))
    require_same_dtype(input, grad_out)
    with unchecked():
        require_sizes(grad_out, input.shape, "the gradient")
    memory_format = suggested_format(input)
    if _dense_format(grad_out) and suggested_format(grad_out) == memory_format:
        memory_format = _dense_format(input) or memory_format
    per_channel = new([channels], dtype)
    return masked((formatted(input.shape, input.dtype, memory_format), per_channel, per_channel), output_mask)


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
) -> tuple[Spec | None, ...]:
    return native_batch_norm_backward(
        on, grad_out, input, weight, running_mean, running_var, save_mean, save_var, update, eps, output_mask
    )
