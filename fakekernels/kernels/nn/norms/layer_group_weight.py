"""Layer, RMS, group and weight norm, and `renorm`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.norms.batch_norm import parameter_dtype
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    example_of,
    has_elements,
    hint,
    hints,
    is_empty,
    product,
    times,
    with_size,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_launchable,
    require_min_ndim,
    require_numel,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, INEXACT, INTS, accumulator
from fakekernels.rules.elementwise import iterate
from fakekernels.rules.results import (
    Maybe,
    Spec,
    contiguous_like,
    formatted,
    is_contiguous,
    made_contiguous,
    masked,
    new,
    spec_of,
    suggested_format,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "layer_norm.cpp", CPU | CUDA)


def _leading_sizes(x: Tensor, normalized: Ints, weight: Maybe, bias: Maybe) -> Ints:
    count = x.ndim - len(normalized)
    fits = len(normalized) > 0 and count >= 0 and all_same(x.shape[count:], normalized)
    require(fits, lambda: f"normalized_shape {list(normalized)} must be the last of the input's {shape(x)}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None:
            require_sizes(parameter, normalized, name)
    return x.shape[:count]


def _cuda_statistic_dtype(x: Tensor, leading: Ints, *parameters: Maybe) -> torch.dtype:
    if not is_empty(leading):
        require_kernel_for(x, FLOATS)
        require_same_dtype(x, *parameters)
    return torch.int64 if x.dtype in INTS else accumulator(x.dtype)


@kernel("native_layer_norm")
def native_layer_norm(
    on: Target, input: Tensor, normalized_shape: Ints, weight: Maybe, bias: Maybe, eps: float
) -> tuple[Spec, ...]:
    leading = _leading_sizes(input, normalized_shape, weight, bias)
    dtype = _cuda_statistic_dtype(input, leading, weight, bias) if on.is_cuda else parameter_dtype(input, weight, bias)
    statistic = new([*leading, *[1] * len(normalized_shape)], dtype)
    return contiguous_like(input), statistic, statistic


@kernel("native_layer_norm_backward")
def native_layer_norm_backward(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Maybe,
    bias: Maybe,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...]:
    leading = _leading_sizes(input, normalized_shape, weight, bias)
    if not is_empty(input.shape):
        require_same_dtype(input, grad_out)
        parameters = weight, bias if output_mask[2] else None
        if on.is_cuda:
            require_numel(grad_out, input.numel(), "the gradient")
            for statistic in (mean, rstd):
                require_numel(statistic, product(leading), "a statistic")
            require_same_dtype(new((), _cuda_statistic_dtype(input, leading, *parameters)), mean, rstd)
        else:
            parameter_dtype(input, mean, rstd, *parameters)
            with unchecked():  # Generated code relies on them too, so they are guards.
                require_sizes(grad_out, input.shape, "the gradient")
                for statistic in (mean, rstd):
                    require_numel(statistic, product(leading), "a statistic")
    sources = [each if is_wanted else None for each, is_wanted in zip((input, weight, bias), output_mask, strict=True)]
    is_given = sum(each is not None for each in sources) == sum(output_mask)
    require(is_given, lambda: "cannot give the gradient of a weight or bias that is None")
    return tuple(None if each is None else contiguous_like(each) for each in sources)


def _skips_checks(on: Target, batch: Int) -> bool:
    return on.release >= versions.GROUP_NORM_BACKWARD_COPIES_LAYOUT and hint(batch) == 0


def _require_groups(on: Target, x: Tensor, weight: Maybe, batch: Int, channels: Int, area: Int, groups: int) -> None:
    require(groups > 0, lambda: f"needs at least one group, got {groups}")
    require(channels % groups == 0, lambda: f"{channels} channels cannot be split into {groups} groups")
    if not _skips_checks(on, batch):
        require_numel(x, times(times(batch, channels), area), "the input")
        require_numel(weight, channels, "weight")


def _group_format(on: Target, x: Tensor) -> torch.memory_format:
    is_kept = not on.is_cuda or on.release >= versions.CUDA_GROUP_NORM_KEEPS_CHANNELS_LAST
    return suggested_format(x) if is_kept else torch.contiguous_format


@kernel("native_group_norm", source="group_norm.cpp")
def native_group_norm(
    on: Target, input: Tensor, weight: Maybe, bias: Maybe, N: Int, C: Int, HxW: Int, group: int, eps: float
) -> tuple[Spec, ...]:
    _require_groups(on, input, weight, N, C, HxW, group)
    for parameter in (weight, bias):
        if parameter is not None:
            require_sizes(parameter, [C], "a per-channel tensor")
    if on.release >= versions.GROUP_NORM_REFUSES_EMPTY_EXTENTS:
        require((C > 0) & (HxW > 0), lambda: f"needs channels and a spatial extent, got {shape(input)}")
    if on.release < versions.GROUP_NORM_TAKES_ANY_LAYOUT:
        is_usable = is_contiguous(input, _group_format(on, input))
        require_of_device(is_usable, lambda: f"needs a dense input, got strides {input.stride()}")
    if on.is_cuda and not _skips_checks(on, N):
        require_same_dtype(input, weight, bias)
    first = next((each for each in (weight, bias) if each is not None), input)
    is_unchecked = _skips_checks(on, N) and first.dtype == input.dtype
    statistic = new([N, group], input.dtype if is_unchecked else parameter_dtype(input, weight, bias))
    return formatted(input.shape, input.dtype, _group_format(on, input)), statistic, statistic


def _require_viewable(*tensors: Tensor | Spec, sizes: Ints) -> None:
    for x in map(spec_of, tensors):
        is_viewable = view_strides(hints(x.sizes), hints(x.strides), hints(sizes)) is not None
        require_of_device(is_viewable, lambda: f"an operand must be viewable as {list(sizes)}")


def _require_viewable_scales(rstd: Tensor, weight: Maybe, width: Int) -> None:
    """The product of the two, which takes the order of `rstd`, is viewed with batch and groups as one dim."""
    if weight is not None and rstd.ndim == 2 and weight.ndim == 1:
        by_group = Spec([1, rstd.shape[1], width], [0, width * weight.stride(0), weight.stride(0)], weight.dtype)
        scales = iterate([Spec([*rstd.shape, 1], [*rstd.stride(), 1], rstd.dtype), by_group], rstd.dtype)
        _require_viewable(scales, sizes=[rstd.numel(), width])


@kernel("native_group_norm_backward", source="group_norm.cpp")
def native_group_norm_backward(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Maybe,
    N: Int,
    C: Int,
    HxW: Int,
    group: int,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...]:
    _require_groups(on, input, weight, N, C, HxW, group)
    require_same_dtype(input, grad_out)
    require_numel(grad_out, input.numel(), "the gradient")
    for statistic in (mean, rstd):
        require_numel(statistic, times(N, group), "a statistic")
    with unchecked(on.is_cuda and example_of(input.numel()) == 0):
        dtype = parameter_dtype(input, mean, rstd, weight)
    if on.is_cuda and not is_empty(input.shape):
        require_same_dtype(input, mean)
        if output_mask[0] and hint(HxW) > 1 and on.release < versions.GROUP_NORM_BACKWARD_COPIES_LAYOUT:
            _require_viewable_scales(rstd, weight, C // group)
            _require_viewable(
                grad_out,
                input,
                sizes=[N * group, C // group, HxW] if weight is not None else [N * group, C // group * HxW],
            )
    gradient = formatted(input.shape, input.dtype, _group_format(on, input))
    if on.release >= versions.GROUP_NORM_BACKWARD_COPIES_LAYOUT:
        per_channel = new([C], dtype)
        gradient = gradient if is_empty(input.shape) else made_contiguous(input, _group_format(on, input))
        return masked((gradient, per_channel, per_channel), output_mask)
    require(weight is not None or not any(output_mask[1:]), lambda: "cannot give the gradient of a weight that is None")
    per_channel = new([C] if weight is None else weight.shape, dtype)
    return masked((gradient, per_channel, per_channel), output_mask)


@kernel("_weight_norm_interface", source="WeightNorm.cpp")
def weight_norm_interface(on: Target, v: Tensor, g: Tensor, dim: int) -> tuple[Spec, ...]:
    require_min_ndim(v, 1, error=IndexError)
    require(dim in (0, v.ndim - 1), lambda: f"dim must be the first or the last, got {dim}")
    require_kernel_for(v, FLOATS)
    require_same_dtype(v, g)
    require_launchable(on, [v.shape[dim]])
    return contiguous_like(v), Spec(g.shape, g.stride(), accumulator(g.dtype))


@kernel("_weight_norm_interface_backward", source="WeightNorm.cpp")
def weight_norm_interface_backward(
    on: Target, grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, saved_norms: Tensor, dim: int
) -> tuple[Spec, ...]:
    require(all(map(is_contiguous, (saved_v, saved_g, saved_norms))), lambda: "the saved tensors must be contiguous")
    with unchecked():
        require_min_ndim(saved_v, 1, error=IndexError)
    weight_norm_interface(on, saved_v, saved_g, dim)
    require_same_dtype(saved_v, grad_w)
    if on.is_cuda:
        require_min_ndim(grad_w, 1, "grad_w", IndexError)
    require_dtype(saved_norms, {accumulator(saved_g.dtype)}, "saved_norms")
    return contiguous_like(saved_v), contiguous_like(saved_g)


@kernel("renorm", source="Normalization.cpp")
def renorm(on: Target, self: Tensor, p: float, dim: int, maxnorm: float) -> Spec:
    for value in (p, maxnorm):
        require(not isinstance(value, complex), lambda: f"p and maxnorm must be real, got {p} and {maxnorm}")
    require(p > 0, lambda: f"p must be positive, got {p}")
    require(maxnorm >= 0, lambda: f"maxnorm cannot be negative, got {maxnorm}")
    require_min_ndim(self, 2)
    dim = wrap_dim(dim, self.ndim)
    require_dtype(self, INEXACT)
    if p == math.inf:
        require(
            has_elements(with_size(self.shape, dim, 1)), lambda: f"the empty slices of {shape(self)} have no maximum"
        )
    return contiguous_like(self)


@kernel("_fused_rms_norm", devices=CUDA, source="cuda/layer_norm_kernel.cu")
def fused_rms_norm(
    on: Target, input: Tensor, normalized_shape: Ints, weight: Maybe, eps: float | None
) -> tuple[Spec, ...]:
    return native_layer_norm(on, input, normalized_shape, weight, None, eps or 0.0)[:2]


@kernel("_fused_rms_norm_backward", devices=CUDA, source="cuda/layer_norm_kernel.cu")
def fused_rms_norm_backward(
    on: Target,
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    rstd: Tensor,
    weight: Maybe,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...]:
    mask = [*output_mask, False]
    return native_layer_norm_backward(on, grad_out, input, normalized_shape, rstd, rstd, weight, None, mask)[:2]
