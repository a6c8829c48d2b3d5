"""Pooling to a given output size: adaptive and fractional."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.pooling.maximum import require_gradient, with_indices
from fakekernels.kernels.nn.windows import per_dim, require_batch_of
from fakekernels.layouts.symbolic import Ints, all_same, example_of, has_elements, is_empty
from fakekernels.rules.checks import (
    require,
    require_indexable,
    require_kernel_for,
    require_launchable,
    require_length,
    require_lengths_not_negative,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.registry import INDUCTOR_FAILS
from fakekernels.rules.results import Resized, Spec, contiguous_like, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Adaptive*.cpp", CPU | CUDA)


def _adapted_sizes(on: Target, x: Tensor, sizes: Ints, ndim: int) -> Ints:
    require_ndim(x, (ndim + 1, ndim + 2))
    require_length(sizes, [ndim], "output_size")
    checked = x.shape[-ndim:] if ndim == 2 or on.release >= versions.ADAPTIVE_POOL_TAKES_NO_CHANNELS else x.shape[1:]
    require(has_elements(checked), lambda: f"cannot pool the empty images of {shape(x)}")
    require_lengths_not_negative(sizes)
    return [*x.shape[:-ndim], *sizes]


@kernel("_adaptive_avg_pool2d")
def adaptive_avg_pool2d(on: Target, self: Tensor, output_size: Ints) -> Spec:
    result = suggested_like(self, _adapted_sizes(on, self, output_size, 2))
    if not is_empty(result.sizes):
        require_kernel_for(self, FLOATS)
    return result


@kernel("_adaptive_avg_pool3d")
def adaptive_avg_pool3d(on: Target, self: Tensor, output_size: Ints) -> Spec:
    result = new(_adapted_sizes(on, self, output_size, 3), self.dtype)
    if not (on.is_cuda and is_empty(result.sizes)):
        require_kernel_for(self, FLOATS)
    return result


def _require_an_index_for_each(grad: Tensor, x: Tensor, indices: Tensor) -> None:
    require_ndim(indices, [x.ndim], "indices")
    require_sizes(indices, grad.shape, "indices")


def _require_adapted(on: Target, grad: Tensor, x: Tensor, ndim: int) -> None:
    require_ndim(x, (ndim + 1, ndim + 2))
    if not is_empty(x.shape):
        require_ndim(grad, [x.ndim], "the gradient")
    require_gradient(grad, x, [*x.shape[:-ndim], *grad.shape[-ndim:]])
    if not (on.is_cuda and ndim == 2 and is_empty(x.shape)):
        require(has_elements(grad.shape[1:]), lambda: f"only the first dim of the gradient may be empty: {shape(grad)}")
    if not is_empty(x.shape):
        require_kernel_for(x, FLOATS)


@kernel("_adaptive_avg_pool2d_backward")
def adaptive_avg_pool2d_backward(on: Target, grad_output: Tensor, self: Tensor) -> Spec:
    _require_adapted(on, grad_output, self, 2)
    if not on.is_cuda:
        require_kernel_for(self, FLOATS)
    return suggested_like(self)


@kernel("_adaptive_avg_pool3d_backward")
def adaptive_avg_pool3d_backward(on: Target, grad_output: Tensor, self: Tensor) -> Spec:
    _require_adapted(on, grad_output, self, 3)
    require_kernel_for(self, FLOATS)
    return contiguous_like(self)


@kernel("adaptive_avg_pool2d.out")
def adaptive_avg_pool2d_out(on: Target, self: Tensor, output_size: Ints, *, out: Sequence[Tensor]) -> Tensor | Resized:
    return into(out[0], adaptive_avg_pool2d(on, self, output_size), Out(restrides=self.ndim == 4))


@kernel("adaptive_avg_pool3d.out")
def adaptive_avg_pool3d_out(on: Target, self: Tensor, output_size: Ints, *, out: Sequence[Tensor]) -> Tensor | Resized:
    return into(out[0], adaptive_avg_pool3d(on, self, output_size))


@kernel("adaptive_avg_pool3d_backward.grad_input", not_compiled=INDUCTOR_FAILS)
def adaptive_avg_pool3d_backward_out(
    on: Target, grad_output: Tensor, self: Tensor, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    return into(out[0], adaptive_avg_pool3d_backward(on, grad_output, self))


@kernel("adaptive_max_pool2d")
def adaptive_max_pool2d(on: Target, self: Tensor, output_size: Ints) -> tuple[Spec, Spec]:
    require(has_elements(self.shape[1:]), lambda: f"only the first dim of the input may be empty, got {shape(self)}")
    require_kernel_for(self, FLOATS)
    return with_indices(suggested_like(self, _adapted_sizes(on, self, output_size, 2)))


@kernel("adaptive_max_pool2d_backward")
def adaptive_max_pool2d_backward(on: Target, grad_output: Tensor, self: Tensor, indices: Tensor) -> Spec:
    require_ndim(grad_output, (3, 4), "the gradient")
    require(
        has_elements(grad_output.shape[1:]),
        lambda: f"only the first dim of the gradient may be empty, got {shape(grad_output)}",
    )
    require_kernel_for(self, FLOATS)
    _require_an_index_for_each(grad_output, self, indices)
    require_gradient(grad_output, self, [*self.shape[:-2], *grad_output.shape[-2:]], indices)
    return suggested_like(self)


@kernel("adaptive_max_pool3d")
def adaptive_max_pool3d(on: Target, self: Tensor, output_size: Ints) -> tuple[Spec, Spec]:
    require(has_elements(self.shape[1:]), lambda: f"only the first dim of the input may be empty, got {shape(self)}")
    sizes = _adapted_sizes(on, self, output_size, 3)
    if not is_empty(self.shape):
        require_kernel_for(self, FLOATS)
    return with_indices(new(sizes, self.dtype))


@kernel("adaptive_max_pool3d_backward")
def adaptive_max_pool3d_backward(on: Target, grad_output: Tensor, self: Tensor, indices: Tensor) -> Spec:
    _require_an_index_for_each(grad_output, self, indices)
    _require_adapted(on, grad_output, self, 3)
    require_gradient(grad_output, self, grad_output.shape, indices)
    return contiguous_like(self)


def _register_fractional_pool(op: str, backward_op: str, *, ndim: int) -> None:
    def pooled_sizes(on: Target, x: Tensor, widths: Ints, counts: Ints) -> Ints:
        with unchecked():  # By the backward.
            require_length(widths, [ndim], "kernel_size")
            require_length(counts, [ndim], "output_size")
        require_ndim(x, (ndim + 1, ndim + 2))
        with unchecked(on.is_cuda and example_of(x.numel()) == 0):
            require_kernel_for(x, FLOATS)
        return [*x.shape[:-ndim], *counts]

    @kernel(op, source="Fractional*.cpp", out=Out("output"))
    def forward(
        on: Target, self: Tensor, kernel_size: Ints, output_size: Ints, random_samples: Tensor
    ) -> tuple[Spec, Spec]:
        require_same_dtype(self, random_samples)
        sizes = pooled_sizes(on, self, kernel_size, output_size)
        require_batch_of(self, ndim)
        require_lengths_not_negative(output_size)
        is_checked = on.release >= versions.FRACTIONAL_POOL_CHECKS_WIDTHS
        with unchecked(not is_checked):
            widths = per_dim(kernel_size, ndim, "kernel_size", 1) if is_checked or not on.is_cuda else kernel_size
        for size, width, count in zip(self.shape[-ndim:], widths, output_size, strict=True):
            needed = count + width - (1 if ndim == 2 else 0)
            require(needed <= size, lambda: f"{output_size} windows of {kernel_size} do not fit {shape(self)}")
        require_ndim(random_samples, [3], "random_samples")
        batch = self.shape[0] if self.ndim == ndim + 2 else 1
        fits = (random_samples.shape[0] >= batch) & all_same(random_samples.shape[1:], [self.shape[-ndim - 1], ndim])
        require(fits, lambda: f"random_samples of {shape(random_samples)} do not fit {shape(self)}")
        return with_indices(new(sizes, self.dtype))

    @kernel(backward_op, source="Fractional*.cpp")
    def backward(
        on: Target, grad_output: Tensor, self: Tensor, kernel_size: Ints, output_size: Ints, indices: Tensor
    ) -> Spec:
        require_gradient(grad_output, self, pooled_sizes(on, self, kernel_size, output_size), indices)
        if not on.is_cuda:
            require_indexable(self.shape, grad_output.shape)
        elif not is_empty(self.shape):
            require_launchable(on, grad_output.shape)
        return contiguous_like(self)


_register_fractional_pool("fractional_max_pool2d", "fractional_max_pool2d_backward", ndim=2)
_register_fractional_pool("fractional_max_pool3d", "fractional_max_pool3d_backward", ndim=3)
