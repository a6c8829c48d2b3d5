"""Fake quantisation. Mirrors FakeQuantPer*Affine.cpp and fused_obs_fake_quant.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, has_elements, is_empty
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_numel,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, REALS
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Resized, Spec, WithEffects, like, new


def _rounded(x: Tensor, least: int, most: int) -> tuple[Spec, Spec]:
    require(least <= most, lambda: f"quant_min {least} exceeds quant_max {most}")
    require_kernel_for(x, FLOATS)
    return like(x), like(x, torch.bool)


@kernel("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: float, zero_point: int, least: int, most: int) -> tuple[Spec, Spec]:
    require(least <= zero_point <= most, lambda: f"zero_point {zero_point} must lie in [{least}, {most}]")
    return _rounded(x, least, most)


@kernel("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_switched(
    x: Tensor, scale: Tensor, zero_point: Tensor, on: Tensor, least: int, most: int
) -> tuple[Spec, Spec]:
    for each in (scale, zero_point, on):
        require_numel(each, 1, "a per-tensor parameter")
    return _rounded(x, least, most)


def _require_per_channel(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> None:
    require(0 <= axis < x.ndim, lambda: f"axis must lie in [0, {x.ndim}), got {axis}")
    require_sizes(scale, [x.shape[axis]], "scale")
    require_sizes(zero_point, [x.shape[axis]], "zero_point")
    require_dtype(zero_point, REALS, "zero_point")
    require(has_elements(scale.shape), lambda: f"needs at least one channel, got {shape(x)}")


@kernel("fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, least: int, most: int) -> tuple[Spec, Spec]:
    require_dtype(scale, {torch.float32}, "scale")
    require_dtype(zero_point, {torch.int32, torch.float32, torch.float16}, "zero_point")
    _require_per_channel(x, scale, zero_point, axis)
    return _rounded(x, least, most)


@kernel("_fake_quantize_learnable_per_tensor_affine")
def learnable_per_tensor(x: Tensor, scale: Tensor, zero_point: Tensor, least: int, most: int, factor: float) -> Spec:
    for each in (scale, zero_point):
        require_min_ndim(each, 1, "a parameter", IndexError)
        require(has_elements(each.shape[:1]), lambda: "scale and zero_point cannot be empty", IndexError)
    return _rounded(x, least, most)[0]


@kernel("_fake_quantize_learnable_per_channel_affine")
def learnable_per_channel(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, least: int, most: int, _: float
) -> Spec:
    require_dtype(scale, {torch.float32}, "scale")
    _require_per_channel(x, scale, zero_point, axis)
    return _rounded(x, least, most)[0]


def _observed_channels(x: Tensor, low: Tensor, axis: int, per_row: bool) -> Int | None:
    """The number of channels, if this is the first per-channel step, which gives the statistics that size."""
    require(axis < x.ndim, lambda: f"ch_axis must be below {x.ndim}, got {axis}")
    if per_row:
        require_min_ndim(x, 2, error=IndexError)
        require(axis >= 0, lambda: f"ch_axis cannot be negative, got {axis}")
    return x.shape[axis] if per_row and is_empty(low.shape) else None


@kernel("_fused_moving_avg_obs_fq_helper", out=None)
def observe_and_round(x: Tensor, observing: Tensor, rounding: Tensor, *args: Any) -> Any:
    *statistics, _, least, most, axis, per_row, _ = args
    for switch in (observing, rounding):
        require_numel(switch, 1, "a switch")
    for each in statistics[:2]:
        require_dtype(each, FLOATS, "running_min and running_max")
    channels, result = _observed_channels(x, statistics[0], axis, per_row), _rounded(x, least, most)
    if channels is None:
        return result
    return WithEffects(result, [into(each, new([channels], each.dtype)) for each in statistics], breaks_graph=True)


@kernel("_fused_moving_avg_obs_fq_helper_functional")
def observe_and_round_functional(*args: Any) -> tuple[Spec, ...]:
    result = observe_and_round(*args)
    if isinstance(result, WithEffects):
        return *result.result, *(each.spec if isinstance(each, Resized) else like(each) for each in result.resized)
    return *result, *map(like, args[3:7])


@kernel("_fused_moving_avg_obs_fq_helper.out")
def observe_and_round_out(*args: Any, out: Sequence[Tensor]) -> Any:
    """It updates copies of the statistics, so it never resizes them."""
    results = observe_and_round_functional(*args)
    return into_each(out, results[:2], Out(contiguous=True))


@kernel("_fake_quantize_learnable_per_tensor_affine_backward", "_fake_quantize_learnable_per_channel_affine_backward")
def learnable_backward(grad: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor, *options: Any) -> tuple[Any, ...]:
    *axis, least, most, _ = options
    require(least <= 0 <= most, lambda: f"the range [{least}, {most}] must include 0")
    for each in (grad, x, scale, zero_point):
        require_dtype(each, {torch.float32, torch.bfloat16})
    require_sizes(grad, x.shape, "the gradient")
    if axis:
        _require_per_channel(x, scale, zero_point, *axis)
    if is_empty(x.shape):
        return x, scale, zero_point
    per_parameter = new(scale.shape if axis else [1], torch.float32)
    return like(x, torch.float32), per_parameter, per_parameter
