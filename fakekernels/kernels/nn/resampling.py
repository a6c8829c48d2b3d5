"""Upsampling, shuffling, grid sampling and folding. Mirrors UpSample*.cpp, *Shuffle.cpp and GridSampler.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.windows import per_dim, require_batch_of, require_windows, window_count, window_span
from fakekernels.layouts.symbolic import Int, Ints, has_elements, hint, is_empty, product, same, surely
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
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, FLOATS, FULL_FLOATS, INEXACT
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import (
    Spec,
    View,
    alias_of,
    contiguous_like,
    formatted,
    like,
    new,
    suggested_format,
    suggested_like,
)

_UPSAMPLERS = {
    1: "upsample_nearest1d _upsample_nearest_exact1d upsample_linear1d",
    2: "upsample_nearest2d _upsample_nearest_exact2d upsample_bilinear2d upsample_bicubic2d"
    " _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa",
    3: "upsample_nearest3d _upsample_nearest_exact3d upsample_trilinear3d",
}


def _upsampled_sizes(sizes: Ints, new_sizes: Ints, ndim: int) -> Ints:
    require_length(new_sizes, [ndim], "output_size")
    require_length(sizes, [ndim + 2], "the input's sizes")
    for size in (*sizes[2:], *new_sizes):
        require(size > 0, lambda: f"cannot resample {list(sizes[2:])} to {list(new_sizes)}: all must be positive")
    return [*sizes[:2], *new_sizes]


def _format_of_bytes(x: Tensor) -> torch.memory_format:
    """A single image is often `unsqueeze`d from height, width and channels, which hides that it is channels-last."""
    if versions.TORCH < versions.BYTE_UPSAMPLING_IGNORES_BATCH_STRIDE or hint(x.shape[0]) != 1:
        return suggested_format(x)
    return suggested_format(Spec(x.shape, [x.shape[2] * x.stride(2), *x.stride()[1:]], x.dtype))


def _register_upsampler(name: str, ndim: int) -> None:
    takes_bytes = "nearest" in name or ndim == 2

    @kernel(name)
    def forward(x: Tensor, new_sizes: Ints, *options: Any) -> Spec:
        sizes = _upsampled_sizes(x.shape, new_sizes, ndim)
        require(has_elements(x.shape[1:]), lambda: f"needs at least one channel, got {shape(x)}")
        built_for = FULL_FLOATS if name.endswith("_aa") else FLOATS
        require_kernel_for(x, built_for | {torch.uint8} if takes_bytes else built_for)
        if ndim == 2 and "nearest" not in name and x.dtype == torch.uint8:
            return formatted(sizes, x.dtype, _format_of_bytes(x))
        return suggested_like(x, sizes)

    @kernel(f"{name}_backward")
    def backward(grad: Tensor, new_sizes: Ints, sizes: Ints, *options: Any) -> Spec:
        require_sizes(grad, _upsampled_sizes(sizes, new_sizes, ndim), "the gradient")
        require_kernel_for(grad, FULL_FLOATS if name.endswith("_aa") else FLOATS)
        follows_gradient = ndim > 1 and not any(part in name for part in ("cubic", "lanczos", "nearest3d", "exact3d"))
        return suggested_like(grad, sizes) if follows_gradient else new(sizes, grad.dtype)


for _ndim, _names in _UPSAMPLERS.items():
    for _name in _names.split():
        _register_upsampler(_name, _ndim)


@kernel("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(x: Tensor, groups: Int) -> Spec | View:
    require_min_ndim(x, 3)
    require(groups > 0, lambda: f"needs at least one group, got {groups}")
    require(x.shape[1] % groups == 0, lambda: f"the channels of {shape(x)} cannot be split into {groups} groups")
    return alias_of(x) if is_empty(x.shape) else suggested_like(x)


def _require_factor(x: Tensor, factor: int) -> None:
    require_min_ndim(x, 3)
    require(factor > 0, lambda: f"the factor must be positive, got {factor}")


@kernel("pixel_shuffle")
def pixel_shuffle(x: Tensor, factor: int) -> Spec:
    _require_factor(x, factor)
    *batch, channels, height, width = x.shape
    require(channels % factor**2 == 0, lambda: f"the channels of {shape(x)} are no multiple of {factor} squared")
    return _as_images(x, [*batch, channels // factor**2, height * factor, width * factor])


@kernel("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, factor: int) -> Spec:
    _require_factor(x, factor)
    *batch, channels, height, width = x.shape
    require((height % factor == 0) & (width % factor == 0), lambda: f"{shape(x)} are no multiple of {factor}")
    if not surely(has_elements(x.shape)):
        return like(x)
    return _as_images(x, [*batch, channels * factor**2, height // factor, width // factor])


def _as_images(x: Tensor, sizes: Ints) -> Spec:
    is_supported = suggested_format(x) != torch.channels_last_3d
    require_of_device(is_supported, lambda: f"the input cannot be channels_last_3d, got strides {x.stride()}")
    return suggested_like(x, sizes)


def _register_grid_sampler(ndim: int) -> None:
    @kernel(f"grid_sampler_{ndim}d")
    def forward(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Spec:
        require_ndim(x, [ndim + 2])
        require_ndim(grid, [ndim + 2], "grid")
        fits = same(grid.shape[0], x.shape[0]) & same(grid.shape[-1], ndim)
        require(fits, lambda: f"a grid of {shape(grid)} does not fit {shape(x)}")
        require(has_elements(x.shape[2:]), lambda: f"cannot sample the empty images of {shape(x)}")
        if ndim == 3 and versions.TORCH < versions.GRID_SAMPLER_TAKES_BICUBIC_VOLUMES:
            require(interpolation != _BICUBIC, lambda: "bicubic sampling needs 4 dims")
        result = new([*x.shape[:2], *grid.shape[1:-1]], x.dtype)
        if not is_empty(result.sizes):
            require_kernel_for(x, FLOATS)
            require_same_dtype(x, grid)
        return result

    @kernel(f"grid_sampler_{ndim}d_backward")
    def backward(grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> tuple[Spec | None, ...]:
        *sampling, wanted = options
        require_sizes(grad, forward(x, grid, *sampling).sizes, "the gradient")
        require_same_dtype(x, grad)
        return contiguous_like(x) if wanted[0] else None, contiguous_like(grid)


_BICUBIC = 2
_register_grid_sampler(2)
_register_grid_sampler(3)


def _require_window(*options: Ints) -> None:
    for values, name, least in zip(
        options, ("kernel_size", "dilation", "padding", "stride"), (1, 1, 0, 1), strict=True
    ):
        require_length(values, [2], name)
        per_dim(values, 2, name, least)


@kernel("col2im", out=None)
def fold(x: Tensor, sizes: Ints, widths: Ints, dilation: Ints, padding: Ints, steps: Ints) -> Spec:
    require_length(sizes, [2], "output_size")
    require_lengths_not_negative(sizes)
    _require_window(widths, dilation, padding, steps)
    require_batch_of(x, 1)
    require_kernel_for(x, INEXACT | BOOL)
    area = product(widths)
    require(x.shape[-2] % area == 0, lambda: f"the channels of {shape(x)} are no multiple of the window's {area}")
    counts = list(map(window_count, sizes, map(window_span, widths, dilation), steps, padding))
    require_windows(counts, x)
    require(same(x.shape[-1], product(counts)), lambda: f"{counts} windows do not fit the input's {shape(x)}")
    return new([*x.shape[:-2], x.shape[-2] // area, *sizes], x.dtype)


@kernel("col2im.out")
def fold_out(x: Tensor, *args: Any, out: Sequence[Tensor]) -> Any:
    """A single image is given a batch dim, and loses it again."""
    return into(out[0], fold(x, *args), Out(restrides=x.ndim == 2))


@kernel("im2col", out=None)
def im2col(x: Tensor, widths: Ints, dilation: Ints, padding: Ints, steps: Ints) -> Spec:
    _require_window(widths, dilation, padding, steps)
    require_batch_of(x, 2)
    require_kernel_for(x, INEXACT | BOOL)
    counts = list(map(window_count, x.shape[-2:], map(window_span, widths, dilation), steps, padding))
    require_windows(counts, x)
    return new([*x.shape[:-3], x.shape[-3] * product(widths), product(counts)], x.dtype)


@kernel("im2col.out")
def im2col_out(x: Tensor, *args: Any, out: Sequence[Tensor]) -> Any:
    return into(out[0], im2col(x, *args), Out(restrides=x.ndim == 3))
