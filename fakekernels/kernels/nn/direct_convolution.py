"""The convolution kernels that `convolution` chooses among, when they are called directly, and oneDNN's fused ones."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.nn.convolution import Window, convolved_sizes
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.checks import require_length, require_same_dtype, require_sizes
from fakekernels.rules.define import kernel
from fakekernels.rules.forms import Out
from fakekernels.rules.results import STOCK, Spec, formatted, masked, new, suggested_format


def _slowly(x: Tensor, weight: Tensor, widths: Ints, bias: Tensor | None, window: Window) -> Spec:
    require_length(widths, [weight.ndim - 2], "kernel_size")
    require_same_dtype(x, weight, bias)
    if x.ndim != weight.ndim:
        return STOCK
    sizes = convolved_sizes(x, weight, window)
    return formatted(sizes, x.dtype, _slow_format(x, weight))


def _slow_format(x: Tensor, weight: Tensor) -> torch.memory_format:
    is_channels_last = torch.channels_last in (suggested_format(x), suggested_format(weight))
    return torch.channels_last if is_channels_last else torch.contiguous_format


@kernel("_slow_conv2d_forward", out=Out("output", restrides=True))
@kernel("slow_conv3d_forward", out=Out("output", must_be_contiguous=True))
@kernel("slow_conv_dilated2d", "slow_conv_dilated3d")
def slow_convolution(
    x: Tensor, weight: Tensor, widths: Ints, bias: Any, steps: Ints, padding: Ints, dilation: Ints = (1,)
) -> Spec:
    return _slowly(x, weight, widths, bias, Window(steps, padding, dilation, False, [0], 1))


@kernel("slow_conv_transpose2d", "slow_conv_transpose3d")
def slow_transposed(
    x: Tensor, weight: Tensor, widths: Ints, bias: Any, steps: Ints, padding: Ints, extra: Ints, dilation: Ints
) -> Spec:
    return _slowly(x, weight, widths, bias, Window(steps, padding, dilation, True, extra, 1))


@kernel("_slow_conv2d_backward.output_mask")
def slow_backward(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> tuple[Spec | None, ...]:
    gradients = [formatted(each.shape, x.dtype, _slow_format(x, weight)) for each in (x, weight)]
    return masked((*gradients, new(weight.shape[:1], x.dtype)), options[-1])


def _fused(x: Tensor, weight: Tensor, window: Window) -> Spec:
    """A packed weight, which is not a dense tensor, never comes here."""
    sizes = convolved_sizes(x, weight, window)
    own_format = dense.CHANNELS_LAST_FORMATS.get(x.ndim)
    if own_format is None:
        return STOCK
    is_channels_last = own_format in (suggested_format(x), suggested_format(weight))
    return formatted(sizes, x.dtype, own_format if is_channels_last else torch.contiguous_format)


@kernel("mkldnn::_convolution_pointwise")
def fused_convolution(
    x: Tensor, weight: Tensor, bias: Any, padding: Ints, steps: Ints, dilation: Ints, groups: int, *_: Any
) -> Spec:
    return _fused(x, weight, Window(steps, padding, dilation, False, [0], groups))


@kernel("mkldnn::_convolution_transpose_pointwise")
def fused_transposed(
    x: Tensor, weight: Tensor, bias: Any, padding: Ints, extra: Ints, steps: Ints, dilation: Ints, groups: int, *_: Any
) -> Spec:
    return _fused(x, weight, Window(steps, padding, dilation, True, extra, groups))


@kernel("mkldnn::_convolution_pointwise.binary", in_place=False)
def fused_with_operand(x: Tensor, other: Tensor, *args: Any) -> Spec:
    result = fused_convolution(x, *args)
    require_sizes(other, result.sizes, "other")
    return result


@kernel("mkldnn::_convolution_pointwise_.binary", compiles=False)
def fused_into_operand(other: Tensor, x: Tensor, *args: Any) -> Tensor:
    fused_with_operand(x, other, *args)
    return other


@kernel("mkldnn::_linear_pointwise.binary", compiles=False)
def fused_linear(x: Tensor, other: Tensor, weight: Tensor, *options: Any) -> Spec:
    return new([*x.shape[:-1], weight.shape[0]], x.dtype)
