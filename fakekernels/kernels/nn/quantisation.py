"""Fake quantisation."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, has_elements, is_empty, with_size
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_numel,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, REALS
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Resized, Spec, WithEffects, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "FakeQuantPerTensorAffine.cpp, FakeQuantPerChannelAffine.cpp", CPU | CUDA)


def _rounded(x: Tensor, least: int, most: int) -> tuple[Spec, Spec]:
    require(least <= most, lambda: f"quant_min {least} exceeds quant_max {most}")
    require_kernel_for(x, FLOATS)
    return like(x), like(x, torch.bool)


@kernel("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize_per_tensor_affine_cachemask(
    on: Target, self: Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> tuple[Spec, Spec]:
    require(
        quant_min <= zero_point <= quant_max, lambda: f"zero_point {zero_point} must lie in [{quant_min}, {quant_max}]"
    )
    return _rounded(self, quant_min, quant_max)


def _require_cuda_parameters(on: Target, scale: Tensor, zero_point: Tensor, *switches: Tensor) -> None:
    """The CPU reads them as numbers, and CUDA as memory."""
    if on.is_cuda:
        require_dtype(scale, {torch.float32}, "scale")
        require_dtype(zero_point, {torch.int32}, "zero_point")
        for switch in switches:
            require_dtype(switch, {torch.int64}, "a switch")


@kernel("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_per_tensor_affine_cachemask_tensor_qparams(
    on: Target,
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    fake_quant_enabled: Tensor,
    quant_min: int,
    quant_max: int,
) -> tuple[Spec, Spec]:
    for each in (scale, zero_point, fake_quant_enabled):
        require_numel(each, 1, "a per-tensor parameter")
    _require_cuda_parameters(on, scale, zero_point, fake_quant_enabled)
    return _rounded(self, quant_min, quant_max)


def _require_per_channel(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> None:
    require(0 <= axis < x.ndim, lambda: f"axis must lie in [0, {x.ndim}), got {axis}")
    require_sizes(scale, [x.shape[axis]], "scale")
    require_sizes(zero_point, [x.shape[axis]], "zero_point")
    require_dtype(zero_point, REALS, "zero_point")
    require(has_elements(scale.shape), lambda: f"needs at least one channel, got {shape(x)}")


@kernel("fake_quantize_per_channel_affine_cachemask")
def fake_quantize_per_channel_affine_cachemask(
    on: Target, self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> tuple[Spec, Spec]:
    require_dtype(scale, {torch.float32}, "scale")
    require_dtype(zero_point, {torch.int32, torch.float32, torch.float16}, "zero_point")
    _require_per_channel(self, scale, zero_point, axis)
    return _rounded(self, quant_min, quant_max)


@kernel("_fake_quantize_learnable_per_tensor_affine")
def fake_quantize_learnable_per_tensor_affine(
    on: Target, self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int, grad_factor: float
) -> Spec:
    for each in (scale, zero_point):
        require_min_ndim(each, 1, "a parameter", IndexError)
        require(has_elements(each.shape[:1]), lambda: "scale and zero_point cannot be empty", IndexError)
    return _rounded(self, quant_min, quant_max)[0]


@kernel("_fake_quantize_learnable_per_channel_affine")
def fake_quantize_learnable_per_channel_affine(
    on: Target,
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
) -> Spec:
    require_dtype(scale, {torch.float32}, "scale")
    _require_per_channel(self, scale, zero_point, axis)
    return _rounded(self, quant_min, quant_max)[0]


def _learnable_gradients(
    grad: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None, least: int, most: int
) -> tuple[Spec | Tensor, ...]:
    require(least <= 0 <= most, lambda: f"the range [{least}, {most}] must include 0")
    for each in (grad, x, scale, zero_point):
        require_dtype(each, {torch.float32, torch.bfloat16})
    require_sizes(grad, x.shape, "the gradient")
    if axis is not None:
        _require_per_channel(x, scale, zero_point, axis)
    if is_empty(x.shape):
        return x, scale, zero_point
    per_parameter = new([1] if axis is None else scale.shape, torch.float32)
    return like(x, torch.float32), per_parameter, per_parameter


@kernel("_fake_quantize_learnable_per_tensor_affine_backward")
def fake_quantize_learnable_per_tensor_affine_backward(
    on: Target,
    grad: Tensor,
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
) -> tuple[Spec | Tensor, ...]:
    return _learnable_gradients(grad, self, scale, zero_point, None, quant_min, quant_max)


@kernel("_fake_quantize_learnable_per_channel_affine_backward")
def fake_quantize_learnable_per_channel_affine_backward(
    on: Target,
    grad: Tensor,
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
) -> tuple[Spec | Tensor, ...]:
    return _learnable_gradients(grad, self, scale, zero_point, axis, quant_min, quant_max)


def _observed_channels(x: Tensor, low: Tensor, axis: int, per_row: bool) -> Int | None:
    """The number of channels, if this is the first per-channel step, which gives the statistics that size."""
    require(axis < x.ndim, lambda: f"ch_axis must be below {x.ndim}, got {axis}")
    if per_row:
        require_min_ndim(x, 2, error=IndexError)
        require(axis >= 0, lambda: f"ch_axis cannot be negative, got {axis}")
    return x.shape[axis] if per_row and is_empty(low.shape) else None


def _observed(
    on: Target,
    x: Tensor,
    switches: Sequence[Tensor],
    statistics: Sequence[Tensor],
    least: int,
    most: int,
    axis: int,
    per_row: bool,
) -> tuple[Spec, Spec] | WithEffects:
    for switch in switches:
        with unchecked(on.is_cuda):
            require_numel(switch, 1, "a switch")
    for each in statistics[:2]:
        require_dtype(each, on.either(cpu=FLOATS, cuda=frozenset({x.dtype})), "running_min and running_max")
    _require_cuda_parameters(on, statistics[2], statistics[3])
    if on.is_cuda:  # It looks for the extremes even with the observer off.
        observed = with_size(x.shape, axis, 1) if per_row and 0 <= axis < x.ndim else x.shape
        require(has_elements(observed), lambda: f"an input of {shape(x)} has no extremes")
    channels, result = _observed_channels(x, statistics[0], axis, per_row), _rounded(x, least, most)
    if channels is None:
        return result
    return WithEffects(result, [into(each, new([channels], each.dtype)) for each in statistics], breaks_graph=True)


def _with_copies(result: tuple[Spec, Spec] | WithEffects, statistics: Sequence[Tensor]) -> tuple[Spec, ...]:
    if isinstance(result, WithEffects):
        return *result.result, *(each.spec if isinstance(each, Resized) else like(each) for each in result.resized)
    return *result, *map(like, statistics)


@kernel("_fused_moving_avg_obs_fq_helper", source="fused_obs_fake_quant.cpp", out=None)
def fused_moving_avg_obs_fq_helper(
    on: Target,
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> tuple[Spec, Spec] | WithEffects:
    statistics = running_min, running_max, scale, zero_point
    return _observed(
        on, self, (observer_on, fake_quant_on), statistics, quant_min, quant_max, ch_axis, per_row_fake_quant
    )


@kernel("_fused_moving_avg_obs_fq_helper_functional", source="fused_obs_fake_quant.cpp")
def fused_moving_avg_obs_fq_helper_functional(
    on: Target,
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> tuple[Spec, ...]:
    switches, statistics = (observer_on, fake_quant_on), (running_min, running_max, scale, zero_point)
    result = _observed(on, self, switches, statistics, quant_min, quant_max, ch_axis, per_row_fake_quant)
    return _with_copies(result, statistics)


@kernel("_fused_moving_avg_obs_fq_helper.out", source="fused_obs_fake_quant.cpp")
def fused_moving_avg_obs_fq_helper_out(
    on: Target,
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor | Resized, ...]:
    """It updates copies of the statistics, so it never resizes them."""
    switches, statistics = (observer_on, fake_quant_on), (running_min, running_max, scale, zero_point)
    result = _observed(on, self, switches, statistics, quant_min, quant_max, ch_axis, per_row_fake_quant)
    return into_each(out, _with_copies(result, statistics)[:2], Out(contiguous=True))
