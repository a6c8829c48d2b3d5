"""Views. Sizes that depend on data go to stock, which knows how far to trust them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from torch import Tensor

from fakekernels.compat import guard, has_symbolic_sizes, is_alias_of
from fakekernels.layouts.premises import is_known
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    any_unbacked,
    cancelled,
    equals,
    exact_quotient,
    example_of,
    examples,
    has_elements,
    hint,
    is_empty,
    is_identical,
    is_not_negative,
    is_unbacked,
    larger,
    product,
    same,
    smaller,
    stays_one,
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
from fakekernels.rules.define import Family
from fakekernels.rules.results import Defer, Spec, View, alias_of, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorShape.cpp", CPU | CUDA)

_UNBACKED = Defer("sizes or positions that depend on data")


def inferred_sizes(x: Tensor, sizes: Ints) -> Ints:
    """The sizes with a -1 worked out."""
    unknown = [dim for dim, size in enumerate(examples(sizes)) if size < 0]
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
    require(has_elements(known), message)
    if (quotient := exact_quotient(count, divisor)) is not None:
        return with_size(sizes, unknown[0], quotient)
    if is_identical(divisor, 1):
        return with_size(sizes, unknown[0], count)
    require(count % divisor == 0, message)
    return with_size(sizes, unknown[0], count // divisor)


@kernel("view", "_unsafe_view", out=None)
def view(on: Target, self: Tensor, size: Ints) -> View | Defer:
    old_sizes, strides = self.shape, self.stride()
    if any_unbacked(*old_sizes, *strides, *size):
        if any_unbacked(*size) and not any_unbacked(*old_sizes) and all(type(n) is not int or n > 0 for n in size):
            ones, others = cancelled(old_sizes, size)
            guard(same(product(ones), product(others)))
        return _UNBACKED
    size = inferred_sizes(self, size)
    new_strides = view_strides(old_sizes, strides, size)
    if new_strides is None:
        raise RuntimeError(
            f"cannot view {shape(self)} with strides {strides} as {list(size)}; use reshape, which copies"
        )
    return View(self, size, new_strides, self.storage_offset())


@kernel("view_copy")
def view_copy(on: Target, self: Tensor, size: Ints) -> Spec | Defer:
    return _UNBACKED if any_unbacked(*self.shape, *size) else new(inferred_sizes(self, size), self.dtype)


@kernel("expand")
def expand(on: Target, self: Tensor, size: Ints, implicit: bool) -> View | Defer:
    old_sizes, old_strides = self.shape, self.stride()
    added = len(size) - len(old_sizes)
    if any_unbacked(*old_sizes, *size):
        return _UNBACKED

    def message() -> str:
        return f"cannot expand {shape(self)} to {list(size)}"

    require(added >= 0, message)
    sizes, strides = list(size), [0] * len(size)
    for dim in reversed(range(len(size))):
        old_size = old_sizes[dim - added] if dim >= added else 1
        if dim >= added and example_of(size[dim]) == -1 and equals(size[dim], -1):
            sizes[dim] = old_size
        require(is_not_negative(sizes[dim]), message)
        if not old_sizes or (equals(old_size, 1) and not stays_one(sizes[dim])):
            continue
        require(same(old_size, sizes[dim]), message)
        strides[dim] = old_strides[dim - added] if dim >= added else times(sizes[dim + 1], strides[dim + 1])
    return View(self, sizes, strides, self.storage_offset())


@kernel("transpose.int", in_place=False)
def transpose(on: Target, self: Tensor, dim0: int, dim1: int) -> View:
    sizes = self.shape
    dim0, dim1 = wrap_dim(dim0, len(sizes)), wrap_dim(dim1, len(sizes))
    if dim0 == dim1:
        return alias_of(self)
    return View(self, swapped(sizes, dim0, dim1), swapped(self.stride(), dim0, dim1), self.storage_offset())


@kernel("t", in_place=False)
def t(on: Target, self: Tensor) -> View:
    require_ndim(self, (0, 1, 2))
    return transpose(on, self, 0, -1)


@kernel("permute")
def permute(on: Target, self: Tensor, dims: Sequence[int]) -> View:
    sizes, strides = self.shape, self.stride()
    require_length(dims, [len(sizes)], "dims")
    dims = wrap_dims(dims, len(sizes))
    return View(self, [sizes[dim] for dim in dims], [strides[dim] for dim in dims], self.storage_offset())


@kernel("unsqueeze", in_place=False)
def unsqueeze(on: Target, self: Tensor, dim: int) -> View:
    sizes, strides = list(self.shape), list(self.stride())
    dim = wrap_dim(dim, len(sizes) + 1)
    strides.insert(dim, times(sizes[dim], strides[dim]) if dim < len(sizes) else 1)
    sizes.insert(dim, 1)
    return View(self, sizes, strides, self.storage_offset())


@kernel("squeeze.dims", in_place=False)
def squeeze(on: Target, self: Tensor, dim: Sequence[int]) -> View | Defer:
    """With symbolic sizes, stock takes a dim that is named twice."""
    sizes, strides, named = self.shape, self.stride(), wrap_dims(dim, self.ndim)
    if any_unbacked(*sizes):
        return _UNBACKED
    kept = [each for each, size in enumerate(sizes) if each not in named or surely(size != 1)]
    return View(self, [sizes[each] for each in kept], [strides[each] for each in kept], self.storage_offset())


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
def select(on: Target, self: Tensor, dim: int, index: Int) -> View | Defer:
    sizes, strides = list(self.shape), list(self.stride())
    if any_unbacked(sizes[_dim_of(sizes, dim)], index):
        return _UNBACKED
    dim, position = selected_position(sizes, dim, index)
    del sizes[dim]
    stride = strides.pop(dim)
    return View(self, sizes, strides, self.storage_offset() + times(position, stride))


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


def sliced_range(
    sizes: Ints, dim: int, start: Int, end: Int, step: Int, clamp: Callable[[Int, Int, Int], Int] = _clamped
) -> tuple[int, Int, Int]:
    """The dim, the first position and the length of a slice."""
    dim = _dim_of(sizes, dim)
    size = sizes[dim]
    require(step > 0, lambda: f"step must be positive, got {step}")
    start = clamp(0 if start is None else start, 0, size)
    end = size if end is None or is_identical(end, sys.maxsize) else clamp(end, start, size)
    length = end if is_identical(start, 0) else end - start
    return dim, start, length if is_identical(step, 1) else (length + step - 1) // step


@kernel("slice.Tensor")
def slice_(on: Target, self: Tensor, dim: int, start: Int, end: Int, step: Int) -> View | Defer:
    sizes, strides, offset = self.shape, self.stride(), self.storage_offset()
    if any_unbacked(sizes[_dim_of(sizes, dim)], start, end, step):
        return _UNBACKED
    dim, start, length = sliced_range(sizes, dim, start, end, step)
    offset = offset if is_identical(start, 0) else offset + times(start, strides[dim])
    return View(self, with_size(sizes, dim, length), with_size(strides, dim, times(strides[dim], step)), offset)


@kernel("split.Tensor", "unsafe_split.Tensor")
def split(on: Target, self: Tensor, split_size: Int, dim: int) -> list[View] | Defer:
    require_min_ndim(self, 1)
    require(split_size >= 0, lambda: f"split_size cannot be negative, got {split_size}")
    sizes, strides, offset = self.shape, self.stride(), self.storage_offset()
    dim = wrap_dim(dim, len(sizes))
    if is_empty([sizes[dim]]):
        return [alias_of(self)]
    require(split_size > 0, lambda: f"only an empty dim can be split into pieces of 0, got {shape(self)}")
    if any_unbacked(sizes[dim], split_size):
        return _UNBACKED
    starts = [times(piece, split_size) for piece in range(int((sizes[dim] + split_size - 1) // split_size))]
    lengths = [*[split_size] * (len(starts) - 1), sizes[dim] - starts[-1]]
    pieces = zip(starts, lengths, strict=True)
    return [
        View(self, with_size(sizes, dim, size), strides, offset + times(start, strides[dim])) for start, size in pieces
    ]


@kernel("split_copy.Tensor", out=None)
def split_copy(on: Target, self: Tensor, split_size: Int, dim: int) -> list[Spec] | Defer:
    pieces = split(on, self, split_size, dim)
    return pieces if isinstance(pieces, Defer) else [new(piece.sizes, self.dtype) for piece in pieces]


@kernel("diagonal")
def diagonal(on: Target, self: Tensor, offset: int, dim1: int, dim2: int) -> View | Defer:
    """Stock moves the offset of an empty diagonal, which eager leaves."""
    dim1, dim2 = wrap_dims([dim1, dim2], self.ndim)
    crossed, along = (dim2, dim1) if offset >= 0 else (dim1, dim2)
    length = larger(smaller(self.shape[crossed] - abs(offset), self.shape[along]), 0)
    if is_unbacked(length) or (has_symbolic_sizes(self) and example_of(length) > 0):
        return Defer("a diagonal with elements, on symbolic sizes")
    start = self.storage_offset() + abs(offset) * self.stride(crossed) * smaller(length, 1)
    kept = [dim for dim in range(self.ndim) if dim not in (dim1, dim2)]
    strides = [*(self.stride(dim) for dim in kept), self.stride(dim1) + self.stride(dim2)]
    return View(self, [*(self.shape[dim] for dim in kept), length], strides, start)


@kernel("_reshape_alias_copy")
def reshape_alias_copy(on: Target, self: Tensor, size: Ints, stride: Ints) -> Spec:
    return new(size, self.dtype)


@kernel("_reshape_alias")
def reshape_alias(on: Target, self: Tensor, size: Ints, stride: Ints) -> View:
    return View(self, size, stride, self.storage_offset())


@kernel("is_set_to", cacheable=False, not_compiled="No guard covers its answer.", source="TensorProperties.cpp")
def is_set_to(on: Target, self: Tensor, tensor: Tensor) -> bool:
    """Fakes share memory where their tensors do. Compiled code is not guarded on that, so the graph breaks."""
    layouts = ([each.storage_offset(), *each.shape, *each.stride()] for each in (self, tensor))
    return is_alias_of(self, tensor) and surely(all_same(*layouts))
