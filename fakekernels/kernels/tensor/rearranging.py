"""Copies that move elements about."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, Ints, hint, is_empty, surely, swapped, with_size
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_length,
    require_min_ndim,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, REALS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Defer, Spec, contiguous_like, formatted, like, new, spec_of, suggested_format
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorTransformations.cpp, TriangularOps.cpp, Sorting.cpp", CPU | CUDA)


@kernel("flip")
def flip(on: Target, self: Tensor | Spec, dims: Sequence[int]) -> Spec:
    wrap_dims(dims, len(spec_of(self).sizes))
    return like(self)


@kernel("roll")
def roll(on: Target, self: Tensor, shifts: Ints, dims: Sequence[int]) -> Spec | Defer:
    require(len(shifts) == max(len(dims), 1), lambda: f"needs one shift a dim, got {list(shifts)} for {list(dims)}")
    if not dims:
        return contiguous_like(self)
    if is_empty(self.shape):
        return contiguous_like(self) if on.is_cuda else like(self)
    require_min_ndim(self, 1, error=IndexError)
    if on.is_cuda:
        for dim in dims:
            wrap_dim(dim, self.ndim)
        return contiguous_like(self)
    result = spec_of(self)
    for shift, dim in zip(shifts, dims, strict=True):
        if (memory_format := _format_of_pieces(result, shift, wrap_dim(dim, self.ndim))) is None:
            return Defer("the layout turns on a shift that changes from call to call")
        result = formatted(self.shape, self.dtype, memory_format)
    return result


def _format_of_pieces(x: Spec, shift: Int, dim: int) -> torch.memory_format | None:
    """Each dim is cut in two and concatenated, which keeps channels-last only if both pieces show it."""
    length, own = hint(x.sizes[dim]), dense.CHANNELS_LAST_FORMATS.get(len(x.sizes))
    if own is None or suggested_format(x._replace(sizes=with_size(x.sizes, dim, 1))) != own != suggested_format(x):
        return torch.contiguous_format
    if _is_argument(shift, x.sizes):
        return None
    cut = hint(shift % length)
    pieces = (x._replace(sizes=with_size(x.sizes, dim, size)) for size in (cut, length - cut))
    is_cut = not surely(shift % x.sizes[dim] == 0, is_order=True)
    return own if is_cut and all(suggested_format(piece) == own for piece in pieces) else torch.contiguous_format


def _is_argument(shift: Int, sizes: Ints) -> bool:
    """Whether it varies by itself, unlike a constant or half a size."""
    known = {symbol for size in sizes if type(size) is not int for symbol in size.node.expr.free_symbols}
    return type(shift) is not int and not shift.node.expr.free_symbols <= known


@kernel("rot90")
def rot90(on: Target, self: Tensor, k: int, dims: Sequence[int]) -> Spec:
    require_length(dims, [2], "dims")
    require_min_ndim(self, 2)
    is_valid = all(-self.ndim <= dim < self.ndim for dim in dims) and (dims[0] - dims[1]) % self.ndim != 0
    require(is_valid, lambda: f"needs two different dims of {shape(self)}, got {list(dims)}")
    if k % 4 == 0:
        return contiguous_like(self)
    result = like(self)
    if k % 2 == 0:
        return result
    return Spec(swapped(result.sizes, *dims), swapped(result.strides, *dims), self.dtype)


@kernel("tril", "triu")
def tril(on: Target, self: Tensor, diagonal: Int) -> Spec:
    require_min_ndim(self, 2)
    return contiguous_like(self)


@kernel("diag_embed", source="TensorShape.cpp")
def diag_embed(on: Target, self: Tensor, offset: int, dim1: int, dim2: int) -> Spec:
    require_min_ndim(self, 1, error=IndexError)
    sizes, length = list(self.shape[:-1]), self.shape[-1] + abs(offset)
    for dim in sorted(wrap_dims([dim1, dim2], self.ndim + 1)):
        sizes.insert(dim, length)
    return new(sizes, self.dtype)


def _sorted_into(x: Tensor, dim: int) -> tuple[Spec, Spec]:
    wrap_dim(dim, x.ndim)
    require_dtype(x, REALS | BOOL, error=RuntimeError)
    return like(x), like(x, torch.int64)


@kernel("sort", out=Out("values"))
def sort(on: Target, self: Tensor, dim: int, descending: bool) -> tuple[Spec, Spec]:
    return _sorted_into(self, dim)


@kernel("sort.stable", out=Out("values_stable"))
def sort_stable(on: Target, self: Tensor, stable: bool | None, dim: int, descending: bool) -> tuple[Spec, Spec]:
    return _sorted_into(self, dim)


@kernel("topk", out=Out("values"))
def topk(on: Target, self: Tensor, k: Int, dim: int, largest: bool, sorted: bool) -> tuple[Spec, Spec]:
    dim = wrap_dim(dim, self.ndim)
    length = self.shape[dim] if self.ndim else 1
    require(k >= 0, lambda: f"k cannot be negative, got {k}")
    require(k <= length, lambda: f"k cannot exceed {length}, got {k}")
    require_dtype(self, REALS)
    sizes = with_size(self.shape, dim, k) if self.ndim else ()
    return new(sizes, self.dtype), new(sizes, torch.int64)
