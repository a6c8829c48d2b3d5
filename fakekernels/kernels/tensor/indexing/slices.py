"""Operators that write into a slice of a copy.

Stock lays these out rightly, but its decompositions do not look whether the source fits the slice.
"""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from fakekernels.compat import has_symbolic_sizes
from fakekernels.kernels.nn.windows import window_count
from fakekernels.kernels.tensor.views import clamped_at_any_size, selected_position, sliced_range
from fakekernels.layouts import dense
from fakekernels.layouts.premises import storage_capacity
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    any_unbacked,
    hints,
    is_empty,
    is_identical,
    larger,
    smaller,
    surely,
    with_size,
)
from fakekernels.rules.checks import (
    require,
    require_expandable,
    require_length,
    require_lengths_not_negative,
    require_ndim,
    require_sizes,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import Family
from fakekernels.rules.results import AsStock, Defer, Spec, Through, View, is_expanded, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorShape.cpp", CPU | CUDA)


def _copy_of_storage(x: Tensor) -> Spec | AsStock:
    """The whole storage is copied, unless the tensor is expanded. That is a plain clone if the tensor fills it."""
    if is_expanded(x):
        return like(x)
    if has_symbolic_sizes(x) or not is_identical(storage_capacity(x), x.numel()):
        return AsStock()
    return like(x) if x.numel() and dense.is_dense(x.shape, x.stride()) else AsStock()


def _selected_sizes(sizes: Ints, dim: int, index: Int) -> Ints:
    dim, _ = selected_position(sizes, dim, index)
    return [*sizes[:dim], *sizes[dim + 1 :]]


def _sliced_sizes(sizes: Ints, dim: int, start: Int, end: Int, step: Int) -> Ints:
    dim, _, length = sliced_range(sizes, dim, start, end, step, clamped_at_any_size)
    return with_size(sizes, dim, length)


def _diagonal_sizes(sizes: Ints, shift: int, row_dim: int, column_dim: int) -> Ints:
    row_dim, column_dim = wrap_dims([row_dim, column_dim], len(sizes))
    require(len(sizes) >= 2, lambda: f"a diagonal needs two dims, got sizes {list(sizes)}")
    rows, columns = sizes[row_dim] + min(shift, 0), sizes[column_dim] - max(shift, 0)
    return [
        *(size for dim, size in enumerate(sizes) if dim not in (row_dim, column_dim)),
        larger(smaller(rows, columns), 0),
    ]


def _scattered(x: Tensor, source: Tensor, taken: Ints) -> Spec | AsStock:
    require_ndim(source, [len(taken)], "src")
    # Not an equation, which would put the slice's clumsy expression in place of the source's symbol.
    for size, wanted in zip(source.shape, taken, strict=True):
        fits = is_identical(size, wanted) or (size <= wanted) & (size >= wanted)
        require(fits, lambda: f"src needs sizes {list(taken)}, got {shape(source)}")
    return _copy_of_storage(x)


def _gradient(grad: Tensor, sizes: Ints, sizes_taken: Callable[..., Ints], *where: Int) -> Spec | Defer:
    require_lengths_not_negative(sizes)
    if any_unbacked(*sizes, *grad.shape, *where):
        return Defer("sizes or positions that depend on data")
    require_expandable(grad.shape, sizes_taken(sizes, *where), "the gradient")
    return new(sizes, grad.dtype)


@kernel("select_scatter")
def select_scatter(on: Target, self: Tensor, src: Tensor, dim: int, index: Int) -> Spec | AsStock:
    return _scattered(self, src, _selected_sizes(self.shape, dim, index))


@kernel("select_backward")
def select_backward(on: Target, grad_output: Tensor, input_sizes: Ints, dim: int, index: Int) -> Spec | Defer:
    return _gradient(grad_output, input_sizes, _selected_sizes, dim, index)


@kernel("slice_scatter")
def slice_scatter(on: Target, self: Tensor, src: Tensor, dim: int, start: Int, end: Int, step: Int) -> Spec | AsStock:
    return _scattered(self, src, _sliced_sizes(self.shape, dim, start, end, step))


@kernel("slice_backward")
def slice_backward(
    on: Target, grad_output: Tensor, input_sizes: Ints, dim: int, start: Int, end: Int, step: Int
) -> Spec | Defer:
    return _gradient(grad_output, input_sizes, _sliced_sizes, dim, start, end, step)


@kernel("diagonal_scatter")
def diagonal_scatter(on: Target, self: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Spec | AsStock:
    return _scattered(self, src, _diagonal_sizes(self.shape, offset, dim1, dim2))


@kernel("diagonal_backward")
def diagonal_backward(
    on: Target, grad_output: Tensor, input_sizes: Ints, offset: int, dim1: int, dim2: int
) -> Spec | Defer:
    return _gradient(grad_output, input_sizes, _diagonal_sizes, offset, dim1, dim2)


def _last_element(sizes: Ints, strides: Ints, offset: Int) -> Int:
    return offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def _require_within_storage(x: Tensor, last: Int) -> Int:
    capacity = storage_capacity(x)
    require(last < capacity, lambda: f"the slice reaches element {last} of a storage of {capacity}")
    return capacity


@kernel("as_strided_copy")
def as_strided_copy(on: Target, self: Tensor, size: Ints, stride: Ints, storage_offset: Int | None) -> Spec | AsStock:
    require_length(stride, [len(size)], "stride")
    if any_unbacked(*self.shape, *size, *stride, storage_offset):
        return AsStock()
    require_lengths_not_negative([*size, *stride, storage_offset or 0])
    if not is_empty(size):
        _require_within_storage(
            self, _last_element(size, stride, self.storage_offset() if storage_offset is None else storage_offset)
        )
    return new(size, self.dtype)


@kernel("as_strided_scatter")
def as_strided_scatter(
    on: Target, self: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: Int | None
) -> Spec | AsStock | Through:
    require_sizes(src, size, "src")
    require_length(stride, [len(size)], "stride")
    require_lengths_not_negative([*stride, storage_offset or 0])
    is_distinct = is_empty(size) or all(
        length < 2 or step for length, step in zip(hints(size), hints(stride), strict=True)
    )
    require(is_distinct, lambda: f"cannot write to a slice with sizes {list(size)} and strides {list(stride)}")
    if is_expanded(self):  # Otherwise the whole storage is copied.
        return like(self)
    if not any_unbacked(*self.shape, *size, *stride, storage_offset) and not is_empty(size):
        last = _last_element(size, stride, self.storage_offset() if storage_offset is None else storage_offset)
        capacity = _require_within_storage(self, last)
        if is_empty(self.shape) or surely(last > _last_element(self.shape, self.stride(), self.storage_offset())):
            # On symbolic sizes, stock copies only as far as the tensor itself reaches.
            layout = self.shape, self.stride(), self.storage_offset()
            return Through("aten.new_empty.default", (self, [capacity]), lambda storage: View(storage, *layout))
    return _copy_of_storage(self)


@kernel("unfold_backward", source="UnfoldBackward.cpp")
def unfold_backward(on: Target, grad_in: Tensor, input_sizes: Ints, dim: int, size: int, step: int) -> Spec:
    require(step > 0, lambda: f"step must be positive, got {step}")
    require_lengths_not_negative(input_sizes)
    dim = wrap_dim(dim, len(input_sizes))
    if step >= size and not input_sizes:
        require_expandable(grad_in.shape, [size], "the gradient")
    elif step >= size:  # The kernel copies into the windows.
        require(
            (size >= 0) & (size <= input_sizes[dim]),
            lambda: f"no window of {size} fits dim {dim} of {list(input_sizes)}",
        )
        windows = [*with_size(input_sizes, dim, window_count(input_sizes[dim], size, step, 0)), size]
        require_expandable(grad_in.shape, windows, "the gradient")
    elif input_sizes and dim < grad_in.ndim - 1:
        require_expandable(with_size(grad_in.shape[:-1], dim, 1), input_sizes, "the gradient")
    return new(input_sizes, grad_in.dtype)
