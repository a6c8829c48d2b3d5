"""Operators that write into a slice of a copy. Mirrors TensorShape.cpp.

Stock lays these out rightly, but its decompositions do not look whether the source fits the slice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.nn.windows import window_count
from fakekernels.kernels.tensor.views import clamped_at_any_size, selected_position, sliced_range
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    any_unbacked,
    hints,
    is_empty,
    is_identical,
    larger,
    smaller,
    surely,
    with_size,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_apart,
    require_expandable,
    require_length,
    require_lengths_not_negative,
    require_ndim,
    require_sizes,
    require_writable,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import common_dtype
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import (
    AS_FUNCTIONAL,
    STOCK,
    Spec,
    View,
    formatted,
    is_expanded,
    like,
    new,
    nothing,
    spec_of,
    suggested_format,
)

aten = torch.ops.aten


def _copy_of_storage(x: Tensor) -> Any:
    """The whole storage is copied, unless the tensor is expanded. That is a plain clone if the tensor fills it."""
    if is_expanded(x):
        return like(x)
    if x._has_symbolic_sizes_strides or not is_identical(x.untyped_storage().nbytes(), x.numel() * x.itemsize):
        return AS_FUNCTIONAL
    return like(x) if x.numel() and dense.is_dense(x.shape, x.stride()) else AS_FUNCTIONAL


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


def _scatter_into(name: str, sizes_taken: Callable[..., Ints]) -> None:
    @kernel(f"{name}_scatter")
    def scatter(x: Tensor, source: Tensor, *where: Any) -> Any:
        taken = sizes_taken(x.shape, *where)
        require_ndim(source, [len(taken)], "src")
        # Not an equation, which would put the slice's clumsy expression in place of the source's symbol.
        for size, wanted in zip(source.shape, taken, strict=True):
            fits = is_identical(size, wanted) or (size <= wanted) & (size >= wanted)
            require(fits, lambda: f"src needs sizes {list(taken)}, got {shape(source)}")
        return _copy_of_storage(x)

    @kernel(f"{name}_backward")
    def backward(grad: Tensor, sizes: Ints, *where: Any) -> Spec:
        require_lengths_not_negative(sizes)
        if any_unbacked(*sizes, *grad.shape, *where):
            return STOCK
        require_expandable(grad.shape, sizes_taken(sizes, *where), "the gradient")
        return new(sizes, grad.dtype)


_scatter_into("select", _selected_sizes)
_scatter_into("slice", _sliced_sizes)
_scatter_into("diagonal", _diagonal_sizes)


def _last_element(sizes: Ints, strides: Ints, offset: Int) -> Int:
    return offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def _require_within_storage(x: Tensor, last: Int) -> Int:
    capacity = x.untyped_storage().nbytes() // x.itemsize
    require(last < capacity, lambda: f"the slice reaches element {last} of a storage of {capacity}")
    return capacity


@kernel("as_strided_copy")
def copy_strided(x: Tensor, sizes: Ints, strides: Ints, offset: Int | None) -> Spec:
    require_length(strides, [len(sizes)], "stride")
    if any_unbacked(*x.shape, *sizes, *strides, offset):
        return AS_FUNCTIONAL
    require_lengths_not_negative([*sizes, *strides, offset or 0])
    if not is_empty(sizes):
        _require_within_storage(x, _last_element(sizes, strides, x.storage_offset() if offset is None else offset))
    return new(sizes, x.dtype)


@kernel("as_strided_scatter")
def scatter_strided(x: Tensor, source: Tensor, sizes: Ints, strides: Ints, offset: Int | None) -> Any:
    require_sizes(source, sizes, "src")
    require_length(strides, [len(sizes)], "stride")
    require_lengths_not_negative([*strides, offset or 0])
    is_distinct = is_empty(sizes) or all(
        size < 2 or stride for size, stride in zip(hints(sizes), hints(strides), strict=True)
    )
    require(is_distinct, lambda: f"cannot write to a slice with sizes {list(sizes)} and strides {list(strides)}")
    if is_expanded(x):  # Otherwise the whole storage is copied.
        return like(x)
    if not any_unbacked(*x.shape, *sizes, *strides, offset) and not is_empty(sizes):
        last = _last_element(sizes, strides, x.storage_offset() if offset is None else offset)
        capacity = _require_within_storage(x, last)
        if is_empty(x.shape) or surely(last > _last_element(x.shape, x.stride(), x.storage_offset())):
            # On symbolic sizes, stock copies only as far as the tensor itself reaches.
            return View(x.new_empty([capacity]), x.shape, x.stride(), x.storage_offset())
    return _copy_of_storage(x)


@kernel("unfold_backward")
def unfold_backward(grad: Tensor, sizes: Ints, dim: int, width: int, step: int) -> Spec:
    require(step > 0, lambda: f"step must be positive, got {step}")
    require_lengths_not_negative(sizes)
    dim = wrap_dim(dim, len(sizes))
    if step >= width and not sizes:
        require_expandable(grad.shape, [width], "the gradient")
    elif step >= width:  # The kernel copies into the windows.
        require((width >= 0) & (width <= sizes[dim]), lambda: f"no window of {width} fits dim {dim} of {list(sizes)}")
        windows = [*with_size(sizes, dim, window_count(sizes[dim], width, step, 0)), width]
        require_expandable(grad.shape, windows, "the gradient")
    elif sizes and dim < grad.ndim - 1:
        require_expandable(with_size(grad.shape[:-1], dim, 1), sizes, "the gradient")
    return new(sizes, grad.dtype)


@kernel("cat", out=None)
def concatenate(tensors: Sequence[Tensor], dim: int) -> Spec:
    if not tensors or any(any_unbacked(*each.shape) or each.ndim == 0 for each in tensors):
        return STOCK
    return _concatenated(list(map(spec_of, tensors)), dim)


def _concatenated(parts: Sequence[Spec], dim: int) -> Spec:
    """Channels-last if every part is. An empty vector goes with any sizes."""
    counted = [each.sizes for each in parts if len(each.sizes) != 1 or not is_empty(each.sizes)]
    if not counted:
        return nothing(common_dtype(parts))
    sizes = list(counted[0])
    dim = wrap_dim(dim, len(sizes))
    for each in counted[1:]:
        fits = len(each) == len(sizes) and all_same(each, with_size(sizes, dim, each[dim]))
        require(fits, lambda: f"sizes may differ in dim {dim} only, got {[list(each) for each in counted]}")
        sizes[dim] = sizes[dim] + each[dim]
    memory_format = suggested_format(parts[0])
    if memory_format != torch.contiguous_format and any(suggested_format(each) != memory_format for each in parts):
        memory_format = torch.contiguous_format
    return formatted(sizes, common_dtype(parts), memory_format)


@kernel("stack", out=None)
def stack(tensors: Sequence[Tensor], dim: int) -> Spec:
    """Concatenated along an existing dim and viewed, unless the new dim is the last."""
    if not tensors or any(any_unbacked(*each.shape) or is_empty(each.shape) for each in tensors):
        return STOCK
    first = tensors[0].shape
    dim = wrap_dim(dim, len(first) + 1)
    for each in tensors[1:]:
        require_sizes(each, first, "each tensor")
    if dim == len(first):
        return _concatenated([Spec([*each.shape, 1], [*each.stride(), 1], each.dtype) for each in tensors], dim)
    joined, sizes = _concatenated(list(map(spec_of, tensors)), dim), [*first[:dim], len(tensors), *first[dim:]]
    return Spec(sizes, view_strides(joined.sizes, joined.strides, sizes) or (), joined.dtype)


@kernel("cat.out")
def concatenate_into(tensors: Sequence[Tensor], dim: int, *, out: Sequence[Tensor]) -> Any:
    require_writable(out[0])
    require_apart(out[0], *tensors)
    return into(out[0], aten.cat(tensors, dim), Out(casts=True))


@kernel("_stack.out")
def stack_into(tensors: Sequence[Tensor], dim: int, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], aten.stack(tensors, dim), Out(casts=True, contiguous=True))
