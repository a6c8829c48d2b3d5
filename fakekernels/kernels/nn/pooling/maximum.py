"""Max pooling with a fixed window."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.windows import per_dim, require_batch_of, require_windows, window_count, window_span
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, example_of, is_empty, product
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, REALS, DTypes
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import (
    Resized,
    Spec,
    contiguous_like,
    formatted,
    is_contiguous,
    new,
    suggested_format,
    suggested_like,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "DilatedMaxPool*.cpp, Pool.h", CPU | CUDA)


def _window(ndim: int, widths: Ints, steps: Ints, padding: Ints, dilation: Ints) -> tuple[Ints, Ints, Ints]:
    """Its span, step and padding in each dim."""
    widths, padding = per_dim(widths, ndim, "kernel_size", 1), per_dim(padding, ndim, "padding", 0)
    for amount, width in zip(padding, widths, strict=True):
        require(amount <= width // 2, lambda: f"padding {padding} may be at most half of kernel_size {widths}")
    spans = list(map(window_span, widths, per_dim(dilation, ndim, "dilation", 1)))
    return spans, per_dim(steps or widths, ndim, "stride", 1), padding


def pooled_sizes(x: Tensor, ndim: int, widths: Ints, steps: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Ints:
    require_batch_of(x, ndim)
    spans, steps, padding = _window(ndim, widths, steps, padding, dilation)
    counts = [window_count(*each, ceil) for each in zip(x.shape[-ndim:], spans, steps, padding, strict=True)]
    require_windows(counts, x)
    return [*x.shape[:-ndim], *counts]


def _has_channels_innermost(x: Tensor) -> bool:
    """Whether an unbatched volume would be channels_last_3d, given a batch dim."""
    return x.ndim == 4 and not is_contiguous(x) and dense.is_channels_last([1, *x.shape], [1, *x.stride()])


def _pooled_like(on: Target, x: Tensor, sizes: Ints, ndim: int) -> Spec:
    if ndim == 3 and _has_channels_innermost(x):
        return Spec(sizes, dense.in_order(sizes, (1, 2, 3, 0), zero_counts=True), x.dtype)
    is_misread = ndim == 3 and suggested_format(x) == torch.channels_last
    if is_misread and on.is_cuda:
        return new(sizes, x.dtype)
    require_of_device(not is_misread, lambda: f"an unbatched volume cannot be channels-last, got strides {x.stride()}")
    return suggested_like(x, sizes)


def _require_narrow_indices(on: Target, x: Tensor, ndim: int) -> None:
    """For channels-last images, the CPU counts positions in a signed integer that is as wide as the values."""
    if on.is_cuda or x.dtype.is_floating_point or x.itemsize > 2:
        return
    if suggested_format(x) != torch.contiguous_format or (ndim == 3 and _has_channels_innermost(x)):
        most = 2 ** (8 * x.itemsize - 1) - 1
        require_of_device(
            product(x.shape[-ndim:]) <= most,
            lambda: f"a channels-last image of {x.dtype} may have at most {most} positions, got {shape(x)}",
        )


def require_poolable(on: Target, x: Tensor, on_cpu: DTypes) -> None:
    if not (on.is_cuda and is_empty(x.shape)):
        require_kernel_for(x, on.either(cpu=on_cpu, cuda=FLOATS))


def with_indices(values: Spec) -> tuple[Spec, Spec]:
    return values, values._replace(dtype=torch.int64)


def require_gradient(grad: Tensor, x: Tensor, sizes: Ints, indices: Tensor | None = None) -> None:
    with unchecked():  # Most kernels compare only the last dims.
        require_sizes(grad, sizes, "the gradient")
        if indices is not None:
            require_sizes(indices, sizes, "indices")
    with unchecked(example_of(x.numel()) == 0):
        require_same_dtype(x, grad)
        if indices is not None:
            require_dtype(indices, {torch.int64}, "indices")


@kernel("max_pool2d_with_indices")
def max_pool2d_with_indices(
    on: Target, self: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Spec, Spec]:
    require_poolable(on, self, REALS)
    sizes = pooled_sizes(self, 2, kernel_size, stride, padding, dilation, ceil_mode)
    _require_narrow_indices(on, self, 2)
    return with_indices(_pooled_like(on, self, sizes, 2))


@kernel("max_pool3d_with_indices", out=None)
def max_pool3d_with_indices(
    on: Target, self: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Spec, Spec]:
    require_poolable(on, self, REALS)
    sizes = pooled_sizes(self, 3, kernel_size, stride, padding, dilation, ceil_mode)
    _require_narrow_indices(on, self, 3)
    return with_indices(_pooled_like(on, self, sizes, 3))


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
    is_formatted = suggested_format(self) == torch.channels_last_3d if on.is_cuda else self.ndim == 5
    policy = Out(restrides=is_formatted or _has_channels_innermost(self))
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
    sizes = pooled_sizes(self, 2, kernel_size, stride, padding, dilation, ceil_mode)
    require_gradient(grad_output, self, sizes, indices)
    return suggested_like(self)


@kernel("max_pool3d_with_indices_backward", devices=CPU, out=Out(restrides=True))
@kernel("max_pool3d_with_indices_backward", devices=CUDA, out=None)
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
    if on.is_cuda and _has_channels_innermost(self):  # It keeps the batch dim that it gave the volume.
        return formatted([1, *self.shape], self.dtype, torch.channels_last_3d)
    if on.is_cuda:
        return suggested_like(self) if self.ndim == 5 else contiguous_like(self)
    is_misread = suggested_format(self) == torch.channels_last and not _has_channels_innermost(self)
    require_of_device(
        not is_misread, lambda: f"an unbatched volume cannot be channels-last, got strides {self.stride()}"
    )
    if _has_channels_innermost(grad_output):
        return _pooled_like(on, grad_output, self.shape, 3)
    _pooled_like(on, grad_output, grad_output.shape, 3)
    return suggested_like(self)


@kernel("max_pool3d_with_indices_backward.grad_input", devices=CUDA)
def max_pool3d_with_indices_backward_out(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    indices: Tensor,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    window = kernel_size, stride, padding, dilation, ceil_mode
    result = max_pool3d_with_indices_backward(on, grad_output, self, *window, indices)
    is_formatted = suggested_format(self) == torch.channels_last_3d or _has_channels_innermost(self)
    return into(out[0], result, Out(restrides=is_formatted))
