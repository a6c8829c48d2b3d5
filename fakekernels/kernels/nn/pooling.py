"""Pooling and unpooling. Mirrors Pool.h, DilatedMaxPool*.cpp, Adaptive*.cpp, Fractional*.cpp and MaxUnpooling.cpp."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.windows import per_dim, require_batch_of, require_windows, window_count, window_span
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, all_same, has_elements, is_empty
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_indexable,
    require_kernel_for,
    require_length,
    require_lengths_not_negative,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, REALS
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import (
    Spec,
    contiguous_like,
    is_contiguous,
    new,
    spec_of,
    suggested_format,
    suggested_like,
)


def _window(ndim: int, widths: Ints, steps: Ints, padding: Ints, dilation: Ints) -> tuple[Ints, Ints, Ints]:
    """Its span, step and padding in each dim."""
    widths, padding = per_dim(widths, ndim, "kernel_size", 1), per_dim(padding, ndim, "padding", 0)
    for amount, width in zip(padding, widths, strict=True):
        require(amount <= width // 2, lambda: f"padding {padding} may be at most half of kernel_size {widths}")
    spans = list(map(window_span, widths, per_dim(dilation, ndim, "dilation", 1)))
    return spans, per_dim(steps or widths, ndim, "stride", 1), padding


def _pooled_sizes(x: Tensor, ndim: int, widths: Ints, steps: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Ints:
    require_batch_of(x, ndim)
    spans, steps, padding = _window(ndim, widths, steps, padding, dilation)
    counts = [window_count(*each, ceil) for each in zip(x.shape[-ndim:], spans, steps, padding, strict=True)]
    require_windows(counts, x)
    return [*x.shape[:-ndim], *counts]


def _has_channels_innermost(x: Tensor) -> bool:
    """Whether an unbatched volume would be channels_last_3d, given a batch dim."""
    return x.ndim == 4 and not is_contiguous(x) and dense.is_channels_last([1, *x.shape], [1, *x.stride()])


def _pooled_like(x: Tensor, sizes: Ints, ndim: int) -> Spec:
    if ndim == 3 and _has_channels_innermost(x):
        return Spec(sizes, dense.in_order(sizes, (1, 2, 3, 0), zero_counts=True), x.dtype)
    is_misread = ndim == 3 and suggested_format(x) == torch.channels_last
    require_of_device(not is_misread, lambda: f"an unbatched volume cannot be channels-last, got strides {x.stride()}")
    return suggested_like(x, sizes)


def _with_indices(values: Spec) -> tuple[Spec, Spec]:
    return values, values._replace(dtype=torch.int64)


def _require_gradient(grad: Tensor, x: Tensor, sizes: Ints, indices: Tensor | None = None) -> None:
    require_same_dtype(x, grad)
    require_sizes(grad, sizes, "the gradient")
    if indices is not None:
        require_sizes(indices, sizes, "indices")
        require_dtype(indices, {torch.int64}, "indices")


def _max_pool(ndim: int, x: Tensor, *window: Any) -> tuple[Spec, Spec]:
    require_kernel_for(x, REALS)
    return _with_indices(_pooled_like(x, _pooled_sizes(x, ndim, *window), ndim))


kernel("max_pool2d_with_indices")(functools.partial(_max_pool, 2))
kernel("max_pool3d_with_indices", out=None)(functools.partial(_max_pool, 3))


@kernel("max_pool3d_with_indices.out")
def max_pool_3d_out(x: Tensor, *window: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    policy = Out(restrides=x.ndim == 5 or _has_channels_innermost(x))
    return into_each(out, _max_pool(3, x, *window), policy)


@kernel("max_pool2d_with_indices_backward")
def max_pool_2d_backward(grad: Tensor, x: Tensor, *args: Any) -> Spec:
    *window, indices = args
    require_kernel_for(x, FLOATS)
    _require_gradient(grad, x, _pooled_sizes(x, 2, *window), indices)
    return suggested_like(x)


@kernel("max_pool3d_with_indices_backward", out=Out(restrides=True))
def max_pool_3d_backward(
    grad: Tensor, x: Tensor, widths: Ints, steps: Ints, padding: Ints, dilation: Ints, ceil: bool, indices: Tensor
) -> Spec:
    """The kernel takes the number of windows from the gradient."""
    require_batch_of(x, 3)
    _window(3, widths, steps, padding, dilation)
    require_kernel_for(x, FLOATS)
    require_batch_of(grad, 3, "the gradient")
    _require_gradient(grad, x, [*x.shape[:-3], *grad.shape[-3:]], indices)
    is_misread = suggested_format(x) == torch.channels_last and not _has_channels_innermost(x)
    require_of_device(not is_misread, lambda: f"an unbatched volume cannot be channels-last, got strides {x.stride()}")
    if _has_channels_innermost(grad):
        return _pooled_like(grad, x.shape, 3)
    _pooled_like(grad, grad.shape, 3)
    return suggested_like(x)


def _average_pool(
    ndim: int, x: Tensor, widths: Ints, steps: Ints, padding: Ints, ceil: bool, _: bool, divisor: Any
) -> Spec:
    require(divisor != 0, lambda: "divisor_override cannot be 0")
    sizes = _pooled_sizes(x, ndim, widths, steps, padding, [1], ceil)
    require_kernel_for(x, (FLOATS if ndim == 2 else FULL_FLOATS) | {torch.int64})
    if ndim == 2:
        return suggested_like(x, sizes)
    for size, width in zip(x.shape[-3:], per_dim(widths, 3, "kernel_size", 1), strict=True):
        require(size >= width, lambda: f"a window of {list(widths)} is larger than {shape(x)}")
    return new(sizes, x.dtype)


kernel("avg_pool2d")(functools.partial(_average_pool, 2))
kernel("avg_pool3d")(functools.partial(_average_pool, 3))


def _adapted_sizes(x: Tensor, sizes: Ints, ndim: int) -> Ints:
    require_ndim(x, (ndim + 1, ndim + 2))
    require_length(sizes, [ndim], "output_size")
    checked = (
        x.shape[-ndim:] if ndim == 2 or versions.TORCH >= versions.ADAPTIVE_POOL_TAKES_NO_CHANNELS else x.shape[1:]
    )
    require(has_elements(checked), lambda: f"cannot pool the empty images of {shape(x)}")
    require_lengths_not_negative(sizes)
    return [*x.shape[:-ndim], *sizes]


@kernel("_adaptive_avg_pool2d")
def adaptive_average_2d(x: Tensor, sizes: Ints) -> Spec:
    result = suggested_like(x, _adapted_sizes(x, sizes, 2))
    if not is_empty(result.sizes):
        require_kernel_for(x, FLOATS)
    return result


@kernel("_adaptive_avg_pool3d")
def adaptive_average_3d(x: Tensor, sizes: Ints) -> Spec:
    require_kernel_for(x, FLOATS)
    return new(_adapted_sizes(x, sizes, 3), x.dtype)


@kernel("adaptive_avg_pool2d.out")
def adaptive_average_2d_out(x: Tensor, sizes: Ints, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], adaptive_average_2d(x, sizes), Out(restrides=x.ndim == 4))


@kernel("adaptive_avg_pool3d.out")
def adaptive_average_3d_out(x: Tensor, sizes: Ints, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], adaptive_average_3d(x, sizes))


@kernel("adaptive_avg_pool3d_backward.grad_input", compiles=False)
def adaptive_average_3d_backward_out(grad: Tensor, x: Tensor, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], spec_of(torch.ops.aten._adaptive_avg_pool3d_backward(grad, x)), Out(contiguous=True))


@kernel("adaptive_max_pool2d")
def adaptive_max_2d(x: Tensor, sizes: Ints) -> tuple[Spec, Spec]:
    require(has_elements(x.shape[1:]), lambda: f"only the first dim of the input may be empty, got {shape(x)}")
    require_kernel_for(x, FLOATS)
    return _with_indices(suggested_like(x, _adapted_sizes(x, sizes, 2)))


@kernel("adaptive_max_pool2d_backward")
def adaptive_max_2d_backward(grad: Tensor, x: Tensor, indices: Tensor) -> Spec:
    require_ndim(grad, (3, 4), "the gradient")
    require(has_elements(grad.shape[1:]), lambda: f"only the first dim of the gradient may be empty, got {shape(grad)}")
    require_kernel_for(x, FLOATS)
    _require_gradient(grad, x, [*x.shape[:-2], *grad.shape[-2:]], indices)
    return suggested_like(x)


def _register_fractional_pool(ndim: int) -> None:
    def pooled_sizes(x: Tensor, widths: Ints, counts: Ints) -> Ints:
        require_length(widths, [ndim], "kernel_size")
        require_length(counts, [ndim], "output_size")
        require_ndim(x, (ndim + 1, ndim + 2))
        require_kernel_for(x, FLOATS)
        return [*x.shape[:-ndim], *counts]

    @kernel(f"fractional_max_pool{ndim}d", out=Out("output"))
    def forward(x: Tensor, widths: Ints, counts: Ints, samples: Tensor) -> tuple[Spec, Spec]:
        sizes = pooled_sizes(x, widths, counts)
        require_batch_of(x, ndim)
        require_lengths_not_negative(counts)
        for size, width, count in zip(x.shape[-ndim:], per_dim(widths, ndim, "kernel_size", 1), counts, strict=True):
            needed = count + width - (1 if ndim == 2 else 0)
            require(needed <= size, lambda: f"{counts} windows of {widths} do not fit {shape(x)}")
        require_same_dtype(x, samples)
        require_ndim(samples, [3], "random_samples")
        batch = x.shape[0] if x.ndim == ndim + 2 else 1
        fits = (samples.shape[0] >= batch) & all_same(samples.shape[1:], [x.shape[-ndim - 1], ndim])
        require(fits, lambda: f"random_samples of {shape(samples)} do not fit {shape(x)}")
        return _with_indices(new(sizes, x.dtype))

    @kernel(f"fractional_max_pool{ndim}d_backward")
    def backward(grad: Tensor, x: Tensor, widths: Ints, counts: Ints, indices: Tensor) -> Spec:
        _require_gradient(grad, x, pooled_sizes(x, widths, counts), indices)
        require_indexable(x.shape, grad.shape)
        return contiguous_like(x)


for _ndim in (2, 3):
    _register_fractional_pool(_ndim)


def _unpooled_sizes(x: Tensor, indices: Tensor, sizes: Ints, ndim: int) -> Ints:
    require_dtype(indices, {torch.int64}, "indices")
    require_length(sizes, [ndim], "output_size")
    require_batch_of(x, ndim)
    require_sizes(indices, x.shape, "indices")
    require_lengths_not_negative(sizes)
    result = [*x.shape[:-ndim], *sizes]
    if not is_empty(result):
        require_kernel_for(x, FLOATS)
    return result


@kernel("max_unpool2d", out=None)
def unpool_2d(x: Tensor, indices: Tensor, sizes: Ints) -> Spec:
    return suggested_like(x, _unpooled_sizes(x, indices, sizes, 2))


@kernel("max_unpool2d.out")
def unpool_2d_out(x: Tensor, *args: Any, out: Sequence[Tensor]) -> Any:
    return into(out[0], unpool_2d(x, *args), Out(restrides=x.ndim == 4))


@kernel("max_unpool3d", out=Out(must_be_contiguous=True))
def unpool_3d(x: Tensor, indices: Tensor, sizes: Ints, steps: Ints, padding: Ints) -> Spec:
    require_length(steps, [3], "stride")
    require_length(padding, [3], "padding")
    per_dim(steps, 3, "stride", 1)
    return new(_unpooled_sizes(x, indices, sizes, 3), x.dtype)
