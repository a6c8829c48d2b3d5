"""Shuffling, grid sampling and folding."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.windows import per_dim, require_batch_of, require_windows, window_count, window_span
from fakekernels.layouts.symbolic import Int, Ints, example_of, has_elements, is_empty, product, same, surely, swapped
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_kernel_for,
    require_length,
    require_lengths_not_negative,
    require_min_ndim,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, FLOATS, FULL_FLOATS, INEXACT
from fakekernels.rules.forms import Out, into
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import (
    Defer,
    Resized,
    Spec,
    View,
    alias_of,
    contiguous_like,
    is_contiguous,
    like,
    new,
    suggested_format,
    suggested_like,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "PixelShuffle.cpp, ChanelShuffle.cpp", CPU | CUDA)

_BICUBIC = 2


@kernel("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(on: Target, self: Tensor, groups: Int) -> Spec | View:
    require_min_ndim(self, 3)
    require(groups > 0, lambda: f"needs at least one group, got {groups}")
    require(self.shape[1] % groups == 0, lambda: f"the channels of {shape(self)} cannot be split into {groups} groups")
    if is_empty(self.shape):
        return alias_of(self)
    return _shuffled_through_views(self, groups) if on.is_cuda else suggested_like(self)


def _shuffled_through_views(x: Tensor, groups: Int) -> Spec | View:
    sizes = [x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])]
    strides = view_strides(x.shape, x.stride(), sizes)
    require_of_device(strides is not None, lambda: f"cannot view the images as vectors, with strides {x.stride()}")
    moved = Spec(swapped(sizes, 1, 2), swapped(strides or (), 1, 2), x.dtype)
    if not is_contiguous(moved):
        return contiguous_like(x)
    return View(x, x.shape, view_strides(moved.sizes, moved.strides, x.shape) or (), x.storage_offset())


def _require_factor(x: Tensor, factor: int) -> None:
    require_min_ndim(x, 3)
    require(factor > 0, lambda: f"the factor must be positive, got {factor}")


@kernel("pixel_shuffle")
def pixel_shuffle(on: Target, self: Tensor, upscale_factor: int) -> Spec:
    factor = upscale_factor
    _require_factor(self, factor)
    *batch, channels, height, width = self.shape
    require(channels % factor**2 == 0, lambda: f"the channels of {shape(self)} are no multiple of {factor} squared")
    return _as_images(on, self, [*batch, channels // factor**2, height * factor, width * factor])


@kernel("pixel_unshuffle")
def pixel_unshuffle(on: Target, self: Tensor, downscale_factor: int) -> Spec:
    factor = downscale_factor
    _require_factor(self, factor)
    *batch, channels, height, width = self.shape
    require((height % factor == 0) & (width % factor == 0), lambda: f"{shape(self)} are no multiple of {factor}")
    if not on.is_cuda and not surely(has_elements(self.shape)):
        return like(self)
    return _as_images(on, self, [*batch, channels * factor**2, height // factor, width // factor])


def _as_images(on: Target, x: Tensor, sizes: Ints) -> Spec:
    if on.is_cuda:
        return new(sizes, x.dtype)
    is_supported = suggested_format(x) != torch.channels_last_3d
    require_of_device(is_supported, lambda: f"the input cannot be channels_last_3d, got strides {x.stride()}")
    return suggested_like(x, sizes)


def _register_grid_sampler(op: str, backward_op: str, *, ndim: int) -> None:
    @kernel(op, source="GridSampler.cpp")
    def forward(
        on: Target, input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
    ) -> Spec:
        require_ndim(input, [ndim + 2])
        require_ndim(grid, [ndim + 2], "grid")
        fits = same(grid.shape[0], input.shape[0]) & same(grid.shape[-1], ndim)
        require(fits, lambda: f"a grid of {shape(grid)} does not fit {shape(input)}")
        require(has_elements(input.shape[2:]), lambda: f"cannot sample the empty images of {shape(input)}")
        if ndim == 3 and on.release < versions.GRID_SAMPLER_TAKES_BICUBIC_VOLUMES:
            require(interpolation_mode != _BICUBIC, lambda: "bicubic sampling needs 4 dims")
        result = new([*input.shape[:2], *grid.shape[1:-1]], input.dtype)
        if not is_empty(result.sizes):
            require_kernel_for(input, FLOATS)
            require_same_dtype(input, grid)
        return result

    @kernel(backward_op, source="GridSampler.cpp")
    def backward(
        on: Target,
        grad_output: Tensor,
        input: Tensor,
        grid: Tensor,
        interpolation_mode: int,
        padding_mode: int,
        align_corners: bool,
        output_mask: Sequence[bool],
    ) -> tuple[Spec | None, ...]:
        sampled = forward(on, input, grid, interpolation_mode, padding_mode, align_corners)
        if not on.is_cuda and not is_empty(sampled.sizes):
            require_min_ndim(grad_output, ndim + 2, "the gradient")
            with unchecked(ndim == 3):
                require_ndim(grad_output, [ndim + 2], "the gradient")
        with unchecked(on.release < versions.GRID_SAMPLER_CHECKS_GRADIENT):
            require_sizes(grad_output, sampled.sizes, "the gradient")
        with unchecked(example_of(grad_output.numel()) == 0):
            require_same_dtype(input, grad_output)
        return contiguous_like(input) if output_mask[0] else None, contiguous_like(grid)


_register_grid_sampler("grid_sampler_2d", "grid_sampler_2d_backward", ndim=2)
_register_grid_sampler("grid_sampler_3d", "grid_sampler_3d_backward", ndim=3)


@kernel("cudnn_grid_sampler", devices=CUDA, source="cudnn/GridSampler.cpp", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_grid_sampler(on: Target, self: Tensor, grid: Tensor) -> Spec:
    require_ndim(self, [4])
    require_ndim(grid, [4], "grid")
    require_sizes(grid, [self.shape[0], *grid.shape[1:3], 2], "grid")
    require_kernel_for(self, FULL_FLOATS | {torch.float16})
    require_same_dtype(self, grid)
    require(has_elements([*self.shape, *grid.shape]), lambda: f"cannot sample {shape(self)} at {shape(grid)}")
    return new([*self.shape[:2], *grid.shape[1:3]], self.dtype)


@kernel("cudnn_grid_sampler_backward", devices=CUDA, source="cudnn/GridSampler.cpp", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_grid_sampler_backward(on: Target, self: Tensor, grid: Tensor, grad_output: Tensor) -> tuple[Spec, Spec]:
    cudnn_grid_sampler(on, self, grid)
    require_ndim(grad_output, [4], "the gradient")
    require_same_dtype(self, grad_output)
    return contiguous_like(self), contiguous_like(grid)


def _require_window(*options: Ints) -> None:
    for values, name, least in zip(
        options, ("kernel_size", "dilation", "padding", "stride"), (1, 1, 0, 1), strict=True
    ):
        require_length(values, [2], name)
        per_dim(values, 2, name, least)


def _into_image(on: Target, target: Tensor, result: Spec, is_single: bool) -> Tensor | Resized | Defer:
    if is_single and on.is_cuda:
        return Defer("the kernel gives its out tensor a batch dim and returns a view without it, which no fake can")
    return into(target, result, Out(restrides=is_single))


@kernel("col2im", source="Col2Im.cpp", out=None)
def col2im(
    on: Target, self: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Spec:
    require_length(output_size, [2], "output_size")
    require_lengths_not_negative(output_size)
    _require_window(kernel_size, dilation, padding, stride)
    require_batch_of(self, 1)
    require_kernel_for(self, INEXACT | BOOL)
    area = product(kernel_size)
    require(self.shape[-2] % area == 0, lambda: f"the channels of {shape(self)} are no multiple of the window's {area}")
    counts = list(map(window_count, output_size, map(window_span, kernel_size, dilation), stride, padding))
    require_windows(counts, self)
    require(same(self.shape[-1], product(counts)), lambda: f"{counts} windows do not fit the input's {shape(self)}")
    return new([*self.shape[:-2], self.shape[-2] // area, *output_size], self.dtype)


@kernel("col2im.out", source="Col2Im.cpp")
def col2im_out(
    on: Target,
    self: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized | Defer:
    result = col2im(on, self, output_size, kernel_size, dilation, padding, stride)
    return _into_image(on, out[0], result, self.ndim == 2)


@kernel("im2col", source="Im2Col.cpp", out=None)
def im2col(on: Target, self: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Spec:
    _require_window(kernel_size, dilation, padding, stride)
    require_batch_of(self, 2)
    require_kernel_for(self, INEXACT | BOOL)
    counts = list(map(window_count, self.shape[-2:], map(window_span, kernel_size, dilation), stride, padding))
    require_windows(counts, self)
    return new([*self.shape[:-3], self.shape[-3] * product(kernel_size), product(counts)], self.dtype)


@kernel("im2col.out", source="Im2Col.cpp")
def im2col_out(
    on: Target, self: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints, *, out: Sequence[Tensor]
) -> Tensor | Resized | Defer:
    result = im2col(on, self, kernel_size, dilation, padding, stride)
    return _into_image(on, out[0], result, self.ndim == 3)
