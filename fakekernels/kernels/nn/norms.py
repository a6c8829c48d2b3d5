"""Layer, group and weight norm, and softmax. Mirrors layer_norm.cpp, group_norm.cpp, WeightNorm.cpp and SoftMax.cpp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.batch_norm import Maybe, parameter_dtype
from fakekernels.layouts.symbolic import Int, Ints, all_same, has_elements, hint, is_empty, times, with_size
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_numel,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, FLOATS, INEXACT, accumulator
from fakekernels.rules.results import (
    STOCK,
    Spec,
    contiguous_like,
    is_contiguous,
    like,
    made_contiguous,
    masked,
    new,
    suggested_format,
    suggested_like,
)


def _leading_sizes(x: Tensor, normalized: Ints, weight: Maybe, bias: Maybe) -> Ints:
    count = x.ndim - len(normalized)
    fits = len(normalized) > 0 and count >= 0 and all_same(x.shape[count:], normalized)
    require(fits, lambda: f"normalized_shape {list(normalized)} must be the last of the input's {shape(x)}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None:
            require_sizes(parameter, normalized, name)
    return x.shape[:count]


@kernel("native_layer_norm")
def layer_norm(x: Tensor, normalized: Ints, weight: Maybe, bias: Maybe, eps: float) -> tuple[Spec, ...]:
    leading = _leading_sizes(x, normalized, weight, bias)
    statistic = new([*leading, *[1] * len(normalized)], parameter_dtype(x, weight, bias))
    return contiguous_like(x), statistic, statistic


@kernel("native_layer_norm_backward")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    normalized: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Maybe,
    bias: Maybe,
    wanted: Sequence[bool],
) -> tuple[Spec | None, ...]:
    _leading_sizes(x, normalized, weight, bias)
    if not is_empty(x.shape):
        require_same_dtype(x, grad)
        parameter_dtype(x, mean, rstd, weight, bias if wanted[2] else None)
    sources = [each if is_wanted else None for each, is_wanted in zip((x, weight, bias), wanted, strict=True)]
    is_given = sum(each is not None for each in sources) == sum(wanted)
    require(is_given, lambda: "cannot give the gradient of a weight or bias that is None")
    return tuple(None if each is None else contiguous_like(each) for each in sources)


def _skips_checks(batch: Int) -> bool:
    return versions.TORCH >= versions.GROUP_NORM_BACKWARD_COPIES_LAYOUT and hint(batch) == 0


def _require_groups(x: Tensor, weight: Maybe, batch: Int, channels: Int, area: Int, groups: int) -> None:
    require(groups > 0, lambda: f"needs at least one group, got {groups}")
    require(channels % groups == 0, lambda: f"{channels} channels cannot be split into {groups} groups")
    if not _skips_checks(batch):
        require_numel(x, times(times(batch, channels), area), "the input")
        require_numel(weight, channels, "weight")


@kernel("native_group_norm")
def group_norm(
    x: Tensor, weight: Maybe, bias: Maybe, batch: Int, channels: Int, area: Int, groups: int, eps: float
) -> tuple[Spec, ...]:
    _require_groups(x, weight, batch, channels, area, groups)
    for parameter in (weight, bias):
        if parameter is not None:
            require_sizes(parameter, [channels], "a per-channel tensor")
    if versions.TORCH >= versions.GROUP_NORM_REFUSES_EMPTY_EXTENTS:
        require((channels > 0) & (area > 0), lambda: f"needs channels and a spatial extent, got {shape(x)}")
    if versions.TORCH < versions.GROUP_NORM_TAKES_ANY_LAYOUT:
        require_of_device(
            is_contiguous(x, suggested_format(x)), lambda: f"needs a dense input, got strides {x.stride()}"
        )
    first = next((each for each in (weight, bias) if each is not None), x)
    is_unchecked = _skips_checks(batch) and first.dtype == x.dtype
    statistic = new([batch, groups], x.dtype if is_unchecked else parameter_dtype(x, weight, bias))
    return suggested_like(x), statistic, statistic


@kernel("native_group_norm_backward")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Maybe,
    batch: Int,
    channels: Int,
    area: Int,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Spec | None, ...]:
    _require_groups(x, weight, batch, channels, area, groups)
    require_same_dtype(x, grad)
    require_numel(grad, x.numel(), "the gradient")
    for statistic in (mean, rstd):
        require_numel(statistic, times(batch, groups), "a statistic")
    dtype = parameter_dtype(x, mean, rstd, weight)
    if versions.TORCH >= versions.GROUP_NORM_BACKWARD_COPIES_LAYOUT:
        per_channel = new([channels], dtype)
        gradient = suggested_like(x) if is_empty(x.shape) else made_contiguous(x, suggested_format(x))
        return masked((gradient, per_channel, per_channel), wanted)
    require(weight is not None or not any(wanted[1:]), lambda: "cannot give the gradient of a weight that is None")
    per_channel = new([channels] if weight is None else weight.shape, dtype)
    return masked((suggested_like(x), per_channel, per_channel), wanted)


@kernel("_weight_norm_interface")
def weight_norm(direction: Tensor, gain: Tensor, dim: int) -> tuple[Spec, ...]:
    require_min_ndim(direction, 1, error=IndexError)
    require(dim in (0, direction.ndim - 1), lambda: f"dim must be the first or the last, got {dim}")
    require_kernel_for(direction, FLOATS)
    require_same_dtype(direction, gain)
    return contiguous_like(direction), Spec(gain.shape, gain.stride(), accumulator(gain.dtype))


@kernel("_weight_norm_interface_backward")
def weight_norm_backward(grad: Tensor, direction: Tensor, gain: Tensor, norms: Tensor, dim: int) -> tuple[Spec, ...]:
    require(all(map(is_contiguous, (direction, gain, norms))), lambda: "the saved tensors must be contiguous")
    weight_norm(direction, gain, dim)
    require_same_dtype(direction, grad)
    require_dtype(norms, {accumulator(gain.dtype)}, "saved_norms")
    return contiguous_like(direction), contiguous_like(gain)


@kernel("_softmax", "_log_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Spec:
    wrap_dim(dim, x.ndim)
    require_of_device(not half_to_float, lambda: "half_to_float is not supported on CPU")
    if x.dtype not in FLOATS and not is_empty(x.shape):
        require_kernel_for(x, FLOATS)
    return contiguous_like(x)


@kernel("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Spec:
    if input_dtype == torch.float16 and grad.dtype == torch.float32 and output.dtype == torch.float32:
        return STOCK
    if not is_empty(output.shape):
        require_same_dtype(grad, output)
    return softmax(grad, dim, False)


@kernel("_softmax_backward_data")
def softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Spec:
    require_sizes(grad, output.shape, "the gradient")
    return log_softmax_backward(grad, output, dim, input_dtype)


@kernel("_masked_softmax")
def masked_softmax(x: Tensor, mask: Tensor, dim: int | None, mask_type: int | None) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_choice(mask_type, (0, 1, 2), "mask_type")
    if mask_type == 2 or x.ndim != 4 or mask.ndim != 2:
        require_sizes(mask, x.shape, "mask")
    wrap_dim(dim or 0, x.ndim)
    require_kernel_for(x, FLOATS)
    return like(x)


@kernel("_masked_softmax_backward")
def masked_softmax_backward(grad: Tensor, output: Tensor, mask: Tensor, dim: int | None) -> Spec:
    masked_softmax(grad, mask, dim, 2)
    require_same_dtype(grad, output)
    return like(made_contiguous(grad) if grad.ndim else new([1], grad.dtype))


@kernel("renorm")
def renorm(x: Tensor, power: Any, dim: int, most: Any) -> Spec:
    for value in (power, most):
        require(not isinstance(value, complex), lambda: f"p and maxnorm must be real, got {power} and {most}")
    require(power > 0, lambda: f"p must be positive, got {power}")
    require(most >= 0, lambda: f"maxnorm cannot be negative, got {most}")
    require_min_ndim(x, 2)
    dim = wrap_dim(dim, x.ndim)
    require_dtype(x, INEXACT)
    if power == math.inf:
        require(has_elements(with_size(x.shape, dim, 1)), lambda: f"the empty slices of {shape(x)} have no maximum")
    return contiguous_like(x)
