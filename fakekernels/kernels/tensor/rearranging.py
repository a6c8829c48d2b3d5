"""Copies that move elements about. Mirrors TensorTransformations.cpp, TriangularOps.cpp and Sorting.cpp."""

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
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, REALS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import (
    Spec,
    contiguous_like,
    formatted,
    like,
    new,
    spec_of,
    suggested_format,
)


@kernel("flip")
def flip(x: Tensor | Spec, dims: Sequence[int]) -> Spec:
    wrap_dims(dims, len(spec_of(x).sizes))
    return like(x)


@kernel("roll")
def roll(x: Tensor, shifts: Ints, dims: Sequence[int]) -> Spec:
    require(len(shifts) == max(len(dims), 1), lambda: f"needs one shift a dim, got {list(shifts)} for {list(dims)}")
    if not dims:
        return contiguous_like(x)
    if is_empty(x.shape):
        return like(x)
    require_min_ndim(x, 1, error=IndexError)
    result = spec_of(x)
    for shift, dim in zip(shifts, dims, strict=True):
        result = formatted(x.shape, x.dtype, _format_of_pieces(result, shift, wrap_dim(dim, x.ndim)))
    return result


def _format_of_pieces(x: Spec, shift: Int, dim: int) -> torch.memory_format:
    """Each dim is cut in two and concatenated, which keeps channels-last only if both pieces show it."""
    length, own = hint(x.sizes[dim]), dense.CHANNELS_LAST_FORMATS.get(len(x.sizes))
    if own is None or suggested_format(x._replace(sizes=with_size(x.sizes, dim, 1))) != own != suggested_format(x):
        return torch.contiguous_format
    cut = hint(shift % length)
    pieces = (x._replace(sizes=with_size(x.sizes, dim, size)) for size in (cut, length - cut))
    is_cut = not surely(shift % x.sizes[dim] == 0, is_order=True)
    return own if is_cut and all(suggested_format(piece) == own for piece in pieces) else torch.contiguous_format


@kernel("rot90")
def rotate(x: Tensor, turns: int, dims: Sequence[int]) -> Spec:
    require_length(dims, [2], "dims")
    require_min_ndim(x, 2)
    is_valid = all(-x.ndim <= dim < x.ndim for dim in dims) and (dims[0] - dims[1]) % x.ndim != 0
    require(is_valid, lambda: f"needs two different dims of {shape(x)}, got {list(dims)}")
    if turns % 4 == 0:
        return contiguous_like(x)
    result = like(x)
    if turns % 2 == 0:
        return result
    return Spec(swapped(result.sizes, *dims), swapped(result.strides, *dims), x.dtype)


@kernel("tril", "triu")
def triangle(x: Tensor, diagonal: Int) -> Spec:
    require_min_ndim(x, 2)
    return contiguous_like(x)


@kernel("diag_embed")
def embed_diagonal(x: Tensor, offset: int, row_dim: int, column_dim: int) -> Spec:
    require_min_ndim(x, 1, error=IndexError)
    sizes, length = list(x.shape[:-1]), x.shape[-1] + abs(offset)
    for dim in sorted(wrap_dims([row_dim, column_dim], x.ndim + 1)):
        sizes.insert(dim, length)
    return new(sizes, x.dtype)


def _sorted_into(x: Tensor, dim: int) -> tuple[Spec, Spec]:
    wrap_dim(dim, x.ndim)
    require_dtype(x, REALS | BOOL, error=RuntimeError)
    return like(x), like(x, torch.int64)


@kernel("sort", out=Out("values"))
def sort(x: Tensor, dim: int, descending: bool) -> tuple[Spec, Spec]:
    return _sorted_into(x, dim)


@kernel("sort.stable", out=Out("values_stable"))
def stable_sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> tuple[Spec, Spec]:
    return _sorted_into(x, dim)
