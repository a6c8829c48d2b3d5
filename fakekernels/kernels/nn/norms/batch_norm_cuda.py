"""Batch norm by PyTorch's own CUDA kernels. The input's strides select one of three families."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.norms.batch_norm import parameter_dtype, register_forward
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import (
    all_same,
    any_unbacked,
    has_elements,
    hint,
    hints,
    implies,
    is_empty,
    product,
    surely,
    with_size,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_grid,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    require_writable,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.elementwise import iterate
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import (
    Defer,
    Maybe,
    Resized,
    Spec,
    contiguous_like,
    is_contiguous,
    like,
    masked,
    new,
    nothing,
    spec_of,
    suggested_like,
)
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "cuda/Normalization.cu", CUDA)

_MOST_ELEMENTS = 2**31 - 1


class _Kernels(enum.Enum):
    CONTIGUOUS = enum.auto()
    CHANNELS_LAST = enum.auto()
    ELEMENTWISE = enum.auto()  # These take any layout, and convert their parameters.


def _are_contiguous(*parameters: Maybe) -> bool:
    return all(each is None or is_contiguous(each) for each in parameters)


def _kernels_for(x: Tensor, *parameters: Maybe) -> _Kernels:
    if is_contiguous(x) and (surely(x.stride(1) != 1) if is_empty(x.shape) else hint(x.stride(1)) != 1):
        return _Kernels.CONTIGUOUS
    is_channels_last = is_contiguous(x) or is_contiguous(x, torch.channels_last)
    return _Kernels.CHANNELS_LAST if is_channels_last and _are_contiguous(*parameters) else _Kernels.ELEMENTWISE


def _has_channels_innermost(x: Tensor) -> bool:
    return dense.is_channels_last(x.shape, x.stride()) or (is_contiguous(x) and hint(x.stride(1)) == 1)


def are_all_channels_last(grad: Tensor, x: Tensor, *parameters: Maybe) -> bool:
    return _has_channels_innermost(grad) and _has_channels_innermost(x) and _are_contiguous(*parameters)


def statistic_of(x: Tensor, *parameters: Maybe | Spec) -> Spec:
    require_min_ndim(x, 2, error=IndexError)
    require_kernel_for(x, FLOATS)
    with unchecked():
        for sizes in (spec_of(each).sizes for each in parameters if each is not None):
            require(all_same(sizes, x.shape[1:2]), lambda: f"needs a value a channel of {shape(x)}")
    return new(x.shape[1:2], accumulator(x.dtype))


def require_planes(x: Tensor) -> None:
    """For the kernels that view the input as batch, channels and the rest."""
    require(has_elements(x.shape[:2]), lambda: f"needs a batch and channels, got {shape(x)}")


def transformed(x: Tensor, weight: Maybe, bias: Maybe, *statistics: Tensor) -> Spec:
    kernels = _kernels_for(x, weight, bias, *statistics)
    if kernels is not _Kernels.ELEMENTWISE:
        parameter_dtype(x, weight, bias)
        require_same_dtype(statistic_of(x), *statistics)
    if kernels is _Kernels.CONTIGUOUS or not is_empty(x.shape):  # At other sizes, an empty input counts as contiguous.
        require_planes(x)
    if kernels is _Kernels.CHANNELS_LAST:
        require_grid(x.shape)
    elif (is_filled := has_elements(x.shape)) is not True and _are_contiguous(weight, bias, *statistics):
        require_of_device(implies(x.stride(1) == 1, is_filled), lambda: f"cannot launch a kernel over {shape(x)}")
    return like(x)


def transformed_into(target: Tensor, x: Tensor, *parameters: Maybe) -> Tensor | Resized:
    kernels = _kernels_for(x, *parameters)
    if kernels is _Kernels.ELEMENTWISE:
        statistic = new(with_size([1] * x.ndim, 1, x.shape[1]), x.dtype)
        return into(target, iterate([x, statistic], x.dtype), Out(sets_dtype=True))
    written = into(target, contiguous_like(x) if kernels is _Kernels.CONTIGUOUS else spec_of(x))
    if kernels is _Kernels.CONTIGUOUS and written is target:
        is_flat = view_strides(x.shape, target.stride(), [*x.shape[:2], product(x.shape[2:])]) is not None
        require_of_device(is_flat, lambda: f"cannot view the planes of out as vectors, with strides {target.stride()}")
    return written


def normalised(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe | Spec, variance: Maybe | Spec, *, training: bool
) -> tuple[Spec, ...]:
    saved = statistic_of(x, weight, bias, mean, variance)
    require((mean is None) == (variance is None), lambda: "needs both running statistics, or neither")
    require(training or mean is not None, lambda: "evaluation needs the running statistics")
    if mean is not None:
        require_kernel_for(mean if training else variance, FLOATS)
    for each in (mean, variance):
        if training and isinstance(each, Tensor):
            require_writable(each)
    return transformed(x, weight, bias), saved, saved


register_forward(kernel, normalised, out=None)


@kernel("native_batch_norm.out", "_native_batch_norm_legit.out")
def native_batch_norm_out(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor | Resized, ...]:
    _, *saved = normalised(input, weight, bias, running_mean, running_var, training=training)
    policy = Out(must_be_contiguous=training and _kernels_for(input) is _Kernels.CONTIGUOUS)
    return transformed_into(out[0], input, weight, bias, *out[1:]), *into_each(out[1:], saved, policy)


@kernel("_native_batch_norm_legit.no_stats_out")
def native_batch_norm_legit_no_stats_out(
    on: Target,
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor | Resized, ...]:
    return native_batch_norm_out(on, input, weight, bias, None, None, training, momentum, eps, out=out)


@kernel("batch_norm_update_stats")
def batch_norm_update_stats(
    on: Target, input: Tensor, running_mean: Maybe, running_var: Maybe, momentum: float
) -> tuple[Spec, ...]:
    require(has_elements(input.shape), lambda: f"needs at least one element, got {shape(input)}")
    return normalised(input, None, None, running_mean, running_var, training=True)[1:]


def reduced_gradients(
    grad: Tensor, x: Tensor, weight: Maybe, statistics: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[Spec | None, ...]:
    """Those of weight and bias. The channels-last kernel gives both, even if not asked."""
    require_same_dtype(x, grad)
    require_same_dtype(statistic_of(x), *statistics)
    if are_all_channels_last(grad, x, weight, *statistics):
        gradient = nothing(accumulator(x.dtype)) if weight is None else new(x.shape[1:2], parameter_dtype(x, weight))
        return gradient, gradient
    return _planar_gradients(x, weight, wanted)


def _planar_gradients(x: Tensor, weight: Maybe, wanted: Sequence[bool]) -> tuple[Spec | None, ...]:
    require_planes(x)
    if not any(wanted):
        return None, None
    require(weight is not None, lambda: "cannot give the gradient of a weight that is None")
    return masked([new(x.shape[1:2], parameter_dtype(x, weight))] * 2, wanted)


def _training_gradient(grad: Tensor, x: Tensor, *parameters: Maybe) -> Spec:
    kernels = {_kernels_for(each, *parameters) for each in (grad, x)}
    if kernels == {_Kernels.CHANNELS_LAST}:
        require_grid(x.shape)
        return like(x)
    return contiguous_like(x) if kernels == {_Kernels.CONTIGUOUS} else suggested_like(x)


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
) -> tuple[Spec | None, ...] | Defer:
    statistic = statistic_of(input, weight)
    with unchecked():
        require_sizes(grad_out, input.shape, "the gradient")
    if not any_unbacked(*input.shape) and math.prod(hints(input.shape)) > _MOST_ELEMENTS:
        return Defer("other kernels serve tensors too large for 32-bit indices")
    reduces = train or any(output_mask[1:])
    if reduces and output_mask[0] and not _has_channels_innermost(input):  # One kernel does it all.
        require_same_dtype(input, grad_out)
        require_same_dtype(statistic, save_mean, save_invstd)
        parameter_dtype(input, weight, running_mean, running_var)
        for each in (running_mean, running_var, save_mean, save_invstd):
            if each is not None:
                require_ndim(each, [1], "a statistic")
        return contiguous_like(input), *_planar_gradients(input, weight, output_mask[1:])
    saved = [each for each in (save_mean, save_invstd) if each is not None and not is_empty(each.shape)]
    others = reduced_gradients(grad_out, input, weight, saved, output_mask[1:]) if reduces else (None, None)
    if not output_mask[0]:
        return None, *others
    if not train and save_invstd is not None and not is_empty(save_invstd.shape):
        broadcast(save_invstd.shape[:1], input.shape[1:2])
    gradient = _training_gradient(grad_out, input, weight, *saved) if train else contiguous_like(input, grad_out.dtype)
    return gradient, *others
