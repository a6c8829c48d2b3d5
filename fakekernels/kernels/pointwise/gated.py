"""The gated linear unit and its derivatives."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from fakekernels.kernels.pointwise.arithmetic import sub
from fakekernels.layouts.symbolic import Int, all_same, is_empty, with_size
from fakekernels.rules.checks import (
    require,
    require_expandable,
    require_kernel_for,
    require_min_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, common_dtype
from fakekernels.rules.elementwise import ITERATES, promoted
from fakekernels.rules.results import Spec, contiguous_like, formatted, like, spec_of, suggested_format
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "GatedLinearUnit.cpp", CPU | CUDA)


def _half(x: Tensor, dim: int) -> Spec:
    require_min_ndim(x, 1)
    dim = wrap_dim(dim, x.ndim)
    require(x.shape[dim] % 2 == 0, lambda: f"dim {dim} needs an even size, got {shape(x)}")
    return Spec(with_size(x.shape, dim, x.shape[dim] // 2), x.stride(), x.dtype)


@kernel("glu", out=ITERATES)
def glu(on: Target, self: Tensor, dim: int) -> Spec:
    return promoted(on, _half(self, dim), built_for=FLOATS)


@kernel("glu_backward")
def glu_backward(on: Target, grad_output: Tensor, self: Tensor, dim: int) -> Spec:
    if not (on.is_cuda and is_empty(self.shape)):
        require_kernel_for(self, FLOATS)
    require_same_dtype(self, grad_output)
    if on.is_cuda:
        require_sizes(grad_output, _half(self, dim).sizes, "the gradient")
    else:
        require_expandable(grad_output.shape, _half(self, dim).sizes, "the gradient")
    return contiguous_like(self)


@kernel("glu_jvp")
def glu_jvp(on: Target, glu: Tensor, x: Tensor, dx: Tensor, dim: int) -> Spec:
    require_same_dtype(glu, x, dx)
    require_kernel_for(x, on.either(cpu=FULL_FLOATS, cuda=FLOATS))
    return like(glu)


def _slice(x: Tensor, dim: int, length: Int) -> Spec:
    return spec_of(x)._replace(sizes=with_size(x.shape, dim, length))


def _chunks(x: Tensor, dim: int) -> tuple[Spec, Spec]:
    """`x.chunk(2, dim)`."""
    require_min_ndim(x, 1)
    dim = wrap_dim(dim, x.ndim)
    size = x.shape[dim]
    require(size != 1, lambda: f"dim {dim} cannot be split in two, got {shape(x)}", ValueError)
    first = (size + 1) // 2
    return _slice(x, dim, first), _slice(x, dim, size - first)


def _joined(on: Target, one: Spec, other: Spec, dim: int) -> Spec:
    """`torch.cat`, which is channels-last if both parts are."""
    fits = all_same(other.sizes, with_size(one.sizes, dim, other.sizes[dim]))
    require(fits, lambda: f"sizes may differ in dim {dim} only, got {list(one.sizes)} and {list(other.sizes)}")
    memory_format = suggested_format(one)
    if memory_format != torch.contiguous_format and suggested_format(other) != memory_format:
        memory_format = torch.contiguous_format
    sizes = with_size(one.sizes, dim, one.sizes[dim] + other.sizes[dim])
    return formatted(sizes, common_dtype(on, (one, other)), memory_format)


@kernel("glu_backward_jvp")
def glu_backward_jvp(
    on: Target, grad_x: Tensor, grad_glu: Tensor, x: Tensor, dgrad_glu: Tensor, dx: Tensor, dim: int
) -> Spec:
    """The kernel is a formula over public operators. Only the order of their operands decides the layout."""
    plus = times = functools.partial(promoted, on)
    minus = functools.partial(sub, on, alpha=1)
    (first, second), (first_tangent, second_tangent) = _chunks(x, dim), _chunks(dx, dim)
    require_min_ndim(grad_glu, 1, "grad_glu", IndexError)
    length = grad_glu.shape[wrap_dim(dim, grad_glu.ndim)]
    require_min_ndim(grad_x, 1, "grad_x")
    narrowed = wrap_dim(dim, grad_x.ndim)
    require(length <= grad_x.shape[narrowed], lambda: f"grad_x needs {length} slices in dim {dim}, got {shape(grad_x)}")
    gate, first_grad = promoted(on, second, to_float=True), _slice(grad_x, narrowed, length)
    gated, negated = times(first, gate), minus(second_tangent, times(second_tangent, gate))
    first_result = plus(times(dgrad_glu, gate), times(first_grad, negated))
    slope = minus(minus(first_tangent, times(first_tangent, gate)), times(gated, negated))
    second_result = plus(times(first_result, minus(first, gated)), times(first_grad, slope))
    return _joined(on, first_result, second_result, wrap_dim(dim, len(first_result.sizes)))
