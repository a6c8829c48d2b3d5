"""The convolution kernels that `convolution` chooses among, when they are called directly."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.convolution.cpu import Window, convolved_sizes
from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.checks import require_length, require_same_dtype
from fakekernels.rules.define import Family
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Defer, Spec, formatted, masked, new, suggested_format
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ConvolutionMM2d.cpp", CPU | CUDA)


def _slowly(on: Target, x: Tensor, weight: Tensor, widths: Ints, bias: Tensor | None, window: Window) -> Spec | Defer:
    require_length(widths, [weight.ndim - 2], "kernel_size")
    require_same_dtype(x, weight, bias)
    if x.ndim != weight.ndim:
        return Defer("only a batched input is modelled")
    sizes = convolved_sizes(x, weight, window)
    return formatted(sizes, x.dtype, _slow_format(on, x, weight))


def _slow_format(on: Target, x: Tensor, weight: Tensor) -> torch.memory_format:
    is_channels_last = not on.is_cuda and torch.channels_last in (suggested_format(x), suggested_format(weight))
    return torch.channels_last if is_channels_last else torch.contiguous_format


@kernel("_slow_conv2d_forward", devices=CPU, out=Out("output", restrides=True))
@kernel("_slow_conv2d_forward", devices=CUDA, source="cuda/ConvolutionMM2d.cu", out=Out("output"))
@kernel("slow_conv3d_forward", devices=CPU, source="ConvolutionMM3d.cpp", out=Out("output", must_be_contiguous=True))
@kernel("slow_conv_dilated2d", "slow_conv_dilated3d", source="NaiveDilatedConvolution.cpp")
def slow_conv2d_forward(
    on: Target,
    self: Tensor,
    weight: Tensor,
    kernel_size: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints = (1,),
) -> Spec | Defer:
    return _slowly(on, self, weight, kernel_size, bias, Window(stride, padding, dilation, False, [0], 1))


@kernel("slow_conv_transpose2d", "slow_conv_transpose3d", source="NaiveConvolutionTranspose*.cpp")
def slow_conv_transpose2d(
    on: Target,
    self: Tensor,
    weight: Tensor,
    kernel_size: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
) -> Spec | Defer:
    return _slowly(on, self, weight, kernel_size, bias, Window(stride, padding, dilation, True, output_padding, 1))


@kernel("_slow_conv2d_backward.output_mask")
def slow_conv2d_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    weight: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...]:
    gradients = [formatted(each.shape, self.dtype, _slow_format(on, self, weight)) for each in (self, weight)]
    return masked((*gradients, new(weight.shape[:1], self.dtype)), output_mask)
