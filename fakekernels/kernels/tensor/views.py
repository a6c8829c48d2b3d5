"""Views. Mirrors TensorShape.cpp. Sizes that depend on data go to stock, which knows how far to trust them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.premises import is_known
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    any_unbacked,
    cancelled,
    equals,
    has_elements,
    hint,
    is_empty,
    is_identical,
    is_not_negative,
    larger,
    product,
    same,
    smaller,
    surely,
    swapped,
    times,
    with_size,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_length,
    require_lengths_not_negative,
    require_min_ndim,
    require_ndim,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.results import STOCK, Spec, View, alias_of, new


def _inferred(x: Tensor, sizes: Ints) -> Ints:
    """The sizes with a -1 worked out."""
    unknown = [dim for dim, size in enumerate(sizes) if hint(size) < 0]
    is_valid = len(unknown) <= 1 and all(hint(sizes[dim]) == -1 for dim in unknown)
    require(is_valid, lambda: f"sizes may hold one -1 and no other negative, got {list(sizes)}")
    require_lengths_not_negative([size for dim, size in enumerate(sizes) if dim not in unknown])
    remaining, known = cancelled(x.shape, [size for dim, size in enumerate(sizes) if dim not in unknown])
    count, divisor = product(remaining), product(known)

    def message() -> str:
        return f"shape {list(sizes)} is invalid for input of size {x.numel()}"

    if not unknown:
        require(same(count, divisor), message)
        return sizes
    require(has_elements([divisor]), message)
    if is_identical(divisor, 1):
        return with_size(sizes, unknown[0], count)
    require(count % divisor == 0, message)
    return with_size(sizes, unknown[0], count // divisor)


@kernel("view", "_unsafe_view", out=None)
def view(x: Tensor, sizes: Ints) -> View:
    old_sizes, strides = x.shape, x.stride()
    if any_unbacked(*old_sizes, *strides, *sizes):
        return STOCK
    sizes = _inferred(x, sizes)
    new_strides = view_strides(old_sizes, strides, sizes)
    if new_strides is None:
        raise RuntimeError(f"cannot view {shape(x)} with strides {strides} as {list(sizes)}; use reshape, which copies")
    return View(x, sizes, new_strides, x.storage_offset())


@kernel("view_copy")
def view_copy(x: Tensor, sizes: Ints) -> Spec:
    return STOCK if any_unbacked(*x.shape, *sizes) else new(_inferred(x, sizes), x.dtype)


@kernel("expand")
def expand(x: Tensor, target: Ints, implicit: bool) -> View:
    old_sizes, old_strides = x.shape, x.stride()
    added = len(target) - len(old_sizes)
    if any_unbacked(*old_sizes, *target):
        return STOCK

    def message() -> str:
        return f"cannot expand {shape(x)} to {list(target)}"

    require(added >= 0, message)
    sizes, strides = list(target), [0] * len(target)
    for dim in reversed(range(len(target))):
        size = old_sizes[dim - added] if dim >= added else 1
        if dim >= added and equals(target[dim], -1):
            sizes[dim] = size
        require(is_not_negative(sizes[dim]), message)
        if not old_sizes or (equals(size, 1) and not equals(sizes[dim], 1)):
            continue
        require(same(size, sizes[dim]), message)
        strides[dim] = old_strides[dim - added] if dim >= added else times(sizes[dim + 1], strides[dim + 1])
    return View(x, sizes, strides, x.storage_offset())


@kernel("transpose.int", in_place=False)
def transpose(x: Tensor, one: int, other: int) -> View:
    sizes = x.shape
    one, other = wrap_dim(one, len(sizes)), wrap_dim(other, len(sizes))
    if one == other:
        return alias_of(x)
    return View(x, swapped(sizes, one, other), swapped(x.stride(), one, other), x.storage_offset())


@kernel("t", in_place=False)
def transpose_matrix(x: Tensor) -> View:
    require_ndim(x, (0, 1, 2))
    return transpose(x, 0, -1)


@kernel("permute")
def permute(x: Tensor, order: Sequence[int]) -> View:
    sizes, strides = x.shape, x.stride()
    require_length(order, [len(sizes)], "dims")
    order = wrap_dims(order, len(sizes))
    return View(x, [sizes[dim] for dim in order], [strides[dim] for dim in order], x.storage_offset())


@kernel("unsqueeze", in_place=False)
def unsqueeze(x: Tensor, dim: int) -> View:
    sizes, strides = list(x.shape), list(x.stride())
    dim = wrap_dim(dim, len(sizes) + 1)
    strides.insert(dim, times(sizes[dim], strides[dim]) if dim < len(sizes) else 1)
    sizes.insert(dim, 1)
    return View(x, sizes, strides, x.storage_offset())


def _dim_of(sizes: Ints, dim: int) -> int:
    require(len(sizes) > 0, lambda: "the input needs at least 1 dim, got none", IndexError)
    return wrap_dim(dim, len(sizes))


def selected_position(sizes: Ints, dim: int, index: Int) -> tuple[int, Int]:
    """The dim and the index, both counted from the front."""
    dim = _dim_of(sizes, dim)
    position = index + sizes[dim] if surely(index < 0) else index
    for is_inside in (position >= 0, position < sizes[dim]):
        require(is_inside, lambda: f"index {index} is out of range for dim {dim} of sizes {list(sizes)}", IndexError)
    return dim, position


@kernel("select.int")
def select(x: Tensor, dim: int, index: Int) -> View:
    sizes, strides = list(x.shape), list(x.stride())
    if any_unbacked(sizes[_dim_of(sizes, dim)], index):
        return STOCK
    dim, position = selected_position(sizes, dim, index)
    del sizes[dim]
    stride = strides.pop(dim)
    return View(x, sizes, strides, x.storage_offset() + times(position, stride))


def _clamped(position: Int, least: Int, size: Int) -> Int:
    """A slice's bound, counted from the front."""
    if is_identical(position, size) or is_identical(position, least):
        return position
    if surely(position < 0):
        position = position + size
    return least if surely(position < least) else size if surely(position > size) else position


def clamped_at_any_size(position: Int, least: Int, size: Int) -> Int:
    """The same as one expression, which is clumsier but rests only on the sign."""
    position = position + size if surely(position < 0) else position
    position = position if is_known(position <= size) else smaller(position, size)
    return position if is_known(position >= least) else larger(position, least)


def sliced_range(sizes: Ints, dim: int, start: Int, end: Int, step: Int, clamp: Any = _clamped) -> tuple[int, Int, Int]:
    """The dim, the first position and the length of a slice."""
    dim = _dim_of(sizes, dim)
    size = sizes[dim]
    require(step > 0, lambda: f"step must be positive, got {step}")
    start = clamp(0 if start is None else start, 0, size)
    end = size if end is None or is_identical(end, sys.maxsize) else clamp(end, start, size)
    length = end if is_identical(start, 0) else end - start
    return dim, start, length if is_identical(step, 1) else (length + step - 1) // step


@kernel("slice.Tensor")
def slice_along(x: Tensor, dim: int, start: Int, end: Int, step: Int) -> View:
    sizes, strides, offset = x.shape, x.stride(), x.storage_offset()
    if any_unbacked(sizes[_dim_of(sizes, dim)], start, end, step):
        return STOCK
    dim, start, length = sliced_range(sizes, dim, start, end, step)
    offset = offset if is_identical(start, 0) else offset + times(start, strides[dim])
    return View(x, with_size(sizes, dim, length), with_size(strides, dim, times(strides[dim], step)), offset)


@kernel("split.Tensor", "unsafe_split.Tensor")
def split(x: Tensor, length: Int, dim: int) -> Any:
    require_min_ndim(x, 1)
    require(length >= 0, lambda: f"split_size cannot be negative, got {length}")
    sizes, strides, offset = x.shape, x.stride(), x.storage_offset()
    dim = wrap_dim(dim, len(sizes))
    if is_empty([sizes[dim]]):
        return [alias_of(x)]
    require(length > 0, lambda: f"only an empty dim can be split into pieces of 0, got {shape(x)}")
    if any_unbacked(sizes[dim], length):
        return STOCK
    starts = [times(piece, length) for piece in range(int((sizes[dim] + length - 1) // length))]
    lengths = [*[length] * (len(starts) - 1), sizes[dim] - starts[-1]]
    pieces = zip(starts, lengths, strict=True)
    return [
        View(x, with_size(sizes, dim, size), strides, offset + times(start, strides[dim])) for start, size in pieces
    ]


@kernel("diagonal")
def diagonal(x: Tensor, shift: int, row_dim: int, column_dim: int) -> Any:
    """Stock moves the offset of an empty diagonal, which eager leaves."""
    row_dim, column_dim = wrap_dims([row_dim, column_dim], x.ndim)
    crossed = x.shape[column_dim if shift >= 0 else row_dim]
    is_outside = surely(crossed <= abs(shift))
    length, offset = 0, x.storage_offset()
    if not is_outside and not is_empty([x.shape[row_dim], x.shape[column_dim]]):
        if x._has_symbolic_sizes_strides:
            return STOCK
        length = min(crossed - abs(shift), x.shape[row_dim if shift >= 0 else column_dim])
        offset += abs(shift) * x.stride(column_dim if shift >= 0 else row_dim)
    kept = [dim for dim in range(x.ndim) if dim not in (row_dim, column_dim)]
    strides = [*(x.stride(dim) for dim in kept), x.stride(row_dim) + x.stride(column_dim)]
    return View(x, [*(x.shape[dim] for dim in kept), length], strides, offset)


@kernel("_reshape_alias_copy")
def reshape_alias_copy(x: Tensor, sizes: Ints, strides: Ints) -> Spec:
    return new(sizes, x.dtype)


@kernel("_reshape_alias")
def reshape_alias(x: Tensor, sizes: Ints, strides: Ints) -> View:
    return View(x, sizes, strides, x.storage_offset())


@kernel("is_set_to", cacheable=False, compiles=False)
def is_set_to(x: Tensor, other: Tensor) -> bool:
    """Fakes share memory where their tensors do. Compiled code is not guarded on that, so the graph breaks."""
    layouts = ([each.storage_offset(), *each.shape, *each.stride()] for each in (x, other))
    return torch._C._is_alias_of(x, other) and surely(all_same(*layouts))  # type: ignore[attr-defined]
