"""Pooling with a fixed window, and unpooling."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.windows import per_dim, require_batch_of, require_windows, window_count, window_span
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, is_empty
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_length,
    require_lengths_not_negative,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, REALS
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Resized, Spec, is_contiguous, new, suggested_format, suggested_like
from fakekernels.target import Target

kernel = Family(__name__, "DilatedMaxPool*.cpp, Pool.h")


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


def with_indices(values: Spec) -> tuple[Spec, Spec]:
    return values, values._replace(dtype=torch.int64)


def require_gradient(grad: Tensor, x: Tensor, sizes: Ints, indices: Tensor | None = None) -> None:
    require_same_dtype(x, grad)
    require_sizes(grad, sizes, "the gradient")
    if indices is not None:
        require_sizes(indices, sizes, "indices")
        require_dtype(indices, {torch.int64}, "indices")


@kernel("max_pool2d_with_indices")
def max_pool2d_with_indices(
    on: Target, self: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Spec, Spec]:
    require_kernel_for(self, REALS)
    sizes = _pooled_sizes(self, 2, kernel_size, stride, padding, dilation, ceil_mode)
    return with_indices(_pooled_like(self, sizes, 2))


@kernel("max_pool3d_with_indices", out=None)
def max_pool3d_with_indices(
    on: Target, self: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Spec, Spec]:
    require_kernel_for(self, REALS)
    sizes = _pooled_sizes(self, 3, kernel_size, stride, padding, dilation, ceil_mode)
    return with_indices(_pooled_like(self, sizes, 3))


@kernel("max_pool3d_with_indices.out")
def max_pool3d_with_indices_out(
    on: Target,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor | Resized, ...]:
    policy = Out(restrides=self.ndim == 5 or _has_channels_innermost(self))
    return into_each(out, max_pool3d_with_indices(on, self, kernel_size, stride, padding, dilation, ceil_mode), policy)


@kernel("max_pool2d_with_indices_backward")
def max_pool2d_with_indices_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    indices: Tensor,
) -> Spec:
    require_kernel_for(self, FLOATS)
    sizes = _pooled_sizes(self, 2, kernel_size, stride, padding, dilation, ceil_mode)
    require_gradient(grad_output, self, sizes, indices)
    return suggested_like(self)


@kernel("max_pool3d_with_indices_backward", out=Out(restrides=True))
def max_pool3d_with_indices_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    indices: Tensor,
) -> Spec:
    """The kernel takes the number of windows from the gradient."""
    require_batch_of(self, 3)
    _window(3, kernel_size, stride, padding, dilation)
    require_kernel_for(self, FLOATS)
    require_batch_of(grad_output, 3, "the gradient")
    require_gradient(grad_output, self, [*self.shape[:-3], *grad_output.shape[-3:]], indices)
    is_misread = suggested_format(self) == torch.channels_last and not _has_channels_innermost(self)
    require_of_device(
        not is_misread, lambda: f"an unbatched volume cannot be channels-last, got strides {self.stride()}"
    )
    if _has_channels_innermost(grad_output):
        return _pooled_like(grad_output, self.shape, 3)
    _pooled_like(grad_output, grad_output.shape, 3)
    return suggested_like(self)


@kernel("avg_pool2d", source="AveragePool2d.cpp, Pool.h")
def avg_pool2d(
    on: Target,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    require(divisor_override != 0, lambda: "divisor_override cannot be 0")
    sizes = _pooled_sizes(self, 2, kernel_size, stride, padding, [1], ceil_mode)
    require_kernel_for(self, FLOATS | {torch.int64})
    return suggested_like(self, sizes)


@kernel("avg_pool3d", source="AveragePool3d.cpp, Pool.h")
def avg_pool3d(
    on: Target,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    require(divisor_override != 0, lambda: "divisor_override cannot be 0")
    sizes = _pooled_sizes(self, 3, kernel_size, stride, padding, [1], ceil_mode)
    require_kernel_for(self, FULL_FLOATS | {torch.int64})
    for size, width in zip(self.shape[-3:], per_dim(kernel_size, 3, "kernel_size", 1), strict=True):
        require(size >= width, lambda: f"a window of {list(kernel_size)} is larger than {shape(self)}")
    return new(sizes, self.dtype)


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


@kernel("max_unpool2d", source="MaxUnpooling.cpp", out=None)
def max_unpool2d(on: Target, self: Tensor, indices: Tensor, output_size: Ints) -> Spec:
    return suggested_like(self, _unpooled_sizes(self, indices, output_size, 2))


@kernel("max_unpool2d.out", source="MaxUnpooling.cpp")
def max_unpool2d_out(
    on: Target, self: Tensor, indices: Tensor, output_size: Ints, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    return into(out[0], max_unpool2d(on, self, indices, output_size), Out(restrides=self.ndim == 4))


@kernel("max_unpool3d", source="MaxUnpooling.cpp", out=Out(must_be_contiguous=True))
def max_unpool3d(on: Target, self: Tensor, indices: Tensor, output_size: Ints, stride: Ints, padding: Ints) -> Spec:
    require_length(stride, [3], "stride")
    require_length(padding, [3], "padding")
    per_dim(stride, 3, "stride", 1)
    return new(_unpooled_sizes(self, indices, output_size, 3), self.dtype)
