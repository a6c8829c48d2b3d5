"""Reductions. Their results are contiguous."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import require_up_front
from fakekernels.layouts.symbolic import Int, has_elements, is_empty, with_size
from fakekernels.rules.checks import (
    require,
    require_apart,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_lengths_not_negative,
    require_same_dtype,
    require_sizes,
    require_writable,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, FLOATS, INDICES, INEXACT, NUMBERS, REALS, common_dtype, real_part
from fakekernels.rules.forms import Out, into_each
from fakekernels.rules.results import Spec, contiguous_like, new
from fakekernels.target import Target

kernel = Family(__name__, "ReduceOps.cpp, TensorCompare.cpp, Sorting.cpp")

_Dims = Sequence[int] | None
_MAX_DIMS = 64
_SETS_DTYPE = Out(sets_dtype=True)


def _reduced_sizes(x: Tensor, dims: _Dims, keep: bool, needs_elements: bool = False) -> list[Int]:
    """No dims at all stands for every dim."""
    require(x.ndim <= _MAX_DIMS, lambda: f"cannot reduce more than {_MAX_DIMS} dims, got {x.ndim}")
    chosen = wrap_dims(dims, x.ndim) if dims else range(x.ndim)
    if needs_elements and x.ndim:
        is_possible = has_elements([x.shape[dim] for dim in chosen])
        require(is_possible, lambda: f"cannot reduce an empty dim of {shape(x)}", IndexError if dims else RuntimeError)
    return [1 if dim in chosen else size for dim, size in enumerate(x.shape) if keep or dim not in chosen]


def _summed_dtype(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (x.dtype if x.dtype in INEXACT else torch.int64)


@kernel("sum.dim_IntList", out=_SETS_DTYPE._replace(name="IntList_out"))
def sum_dim(on: Target, self: Tensor, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    return new(_reduced_sizes(self, dim, keepdim), _summed_dtype(self, dtype))


@kernel("nansum", out=_SETS_DTYPE)
def nansum(on: Target, self: Tensor, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    require_dtype(self, REALS | BOOL)
    return sum_dim(on, self, dim, keepdim, dtype)


@kernel("prod.dim_int", out=_SETS_DTYPE._replace(name="int_out"))
def prod_dim(on: Target, self: Tensor, dim: int, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    return sum_dim(on, self, [dim], keepdim, dtype)


@kernel("mean.dim", out=_SETS_DTYPE._replace(name="out"))
def mean(on: Target, self: Tensor, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    require_dtype(dtype or self.dtype, INEXACT)
    return sum_dim(on, self, dim, keepdim, dtype)


@kernel("var.correction", "std.correction", out=_SETS_DTYPE)
def var(on: Target, self: Tensor, dim: _Dims, correction: Any, keepdim: bool) -> Spec:
    require_dtype(self, INEXACT)
    return new(_reduced_sizes(self, dim, keepdim), real_part(self.dtype))


@kernel("var_mean.correction", "std_mean.correction")
def var_mean(on: Target, self: Tensor, dim: _Dims, correction: Any, keepdim: bool) -> tuple[Spec, Spec]:
    result = var(on, self, dim, correction, keepdim)
    return result, result._replace(dtype=self.dtype)


@kernel("linalg__powsum")
def linalg__powsum(on: Target, self: Tensor, ord: Any, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    require_kernel_for(dtype or self.dtype, INEXACT)
    return new(_reduced_sizes(self, dim, keepdim), real_part(dtype or self.dtype))


@kernel("linalg_vector_norm", source="LinearAlgebra.cpp")
def linalg_vector_norm(
    on: Target, self: Tensor, ord: Any, dim: _Dims, keepdim: bool, dtype: torch.dtype | None
) -> Spec:
    require_up_front(on, self)
    require(not isinstance(ord, complex), lambda: f"ord must be real, got {ord}")
    if dtype is not None:
        is_wider = (
            dtype.is_complex == self.is_complex()
            and dtype in INEXACT
            and common_dtype(on, (new([1], self.dtype), new([1], dtype))) == dtype
        )
        require(is_wider, lambda: f"{self.dtype} cannot be converted to {dtype} without narrowing")
    result = new(_reduced_sizes(self, dim, keepdim), real_part(dtype or self.dtype))
    if type(ord) in (int, float) and (ord < 0 or ord == math.inf) and self.ndim:
        reduced = [self.shape[each] for each in dim] if dim else self.shape
        require(has_elements(reduced), lambda: f"the {ord} norm has no value over an empty dim of {shape(self)}")
    return result


@kernel("any.dim", "all.dim", out=_SETS_DTYPE._replace(name="out"))
def any_dim(on: Target, self: Tensor, dim: int, keepdim: bool) -> Spec:
    return new(_reduced_sizes(self, [dim], keepdim), torch.uint8 if self.dtype == torch.uint8 else torch.bool)


@kernel("any.dims", "all.dims", out=_SETS_DTYPE)
def any_dims(on: Target, self: Tensor, dim: _Dims, keepdim: bool) -> Spec:
    """Here an empty list of dims reduces none."""
    sizes = self.shape if dim is not None and not dim else _reduced_sizes(self, dim, keepdim)
    return new(sizes, torch.uint8 if self.dtype == torch.uint8 else torch.bool)


@kernel("amax", "amin")
def amax(on: Target, self: Tensor, dim: _Dims = None, keepdim: bool = False) -> Spec:
    result = new(_reduced_sizes(self, dim, keepdim, needs_elements=True), self.dtype)
    if not is_empty(result.sizes):
        require_kernel_for(self, REALS | BOOL)
    return result


kernel("max", "min", out=Out("unary_out"), source="ReduceAllOps.cpp")(amax)


@kernel("aminmax", "_aminmax", "_aminmax.dim", out=None)
def aminmax(on: Target, self: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Spec, Spec]:
    require_kernel_for(self, REALS | BOOL)
    result = amax(on, self, None if dim is None else [dim], keepdim)
    return result, result


kernel("_aminmax", "_aminmax.dim", functional=False)(aminmax)


@kernel("aminmax.out")
def aminmax_out(on: Target, self: Tensor, dim: int | None, keepdim: bool, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    if on.release >= versions.AMINMAX_REFUSES_OVERLAP:
        require_apart(*out)
    return into_each(out, aminmax(on, self, dim, keepdim))


@kernel("max.dim", out=Out("dim_max"))
@kernel("min.dim", out=Out("dim_min"))
def max_dim(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    values = amax(on, self, [dim], keepdim)
    return values, values._replace(dtype=torch.int64)


def _ranked(x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    values = new(_reduced_sizes(x, [dim], keep, needs_elements=True), x.dtype)
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(x, REALS)
    return values, values._replace(dtype=torch.int64)


@kernel("mode", out=Out("values"))
def mode(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    return max_dim(on, self, dim, keepdim) if self.ndim else _ranked(self, dim, keepdim)


@kernel("median.dim", "nanmedian.dim", out=Out("dim_values"))
def median(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    if self.ndim == 0:
        require_kernel_for(self, REALS)
    return _ranked(self, dim, keepdim)


@kernel("kthvalue", out=Out("values", apart=True))
def kthvalue(on: Target, self: Tensor, k: Int, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    results, length = _ranked(self, dim, keepdim), self.shape[dim] if self.ndim else 1
    require((k >= 1) & (k <= length), lambda: f"k must lie in [1, {length}], got {k}")
    return results


@kernel("cumsum", "cumprod", out=None, in_place=False)
def cumsum(on: Target, self: Tensor, dim: int, dtype: torch.dtype | None) -> Spec:
    wrap_dim(dim, self.ndim)
    if self.ndim and not is_empty(self.shape):
        require_kernel_for(_summed_dtype(self, dtype), NUMBERS)
    return contiguous_like(self, _summed_dtype(self, dtype))


@kernel("cumsum_", "cumprod_")
def cumsum_in_place(on: Target, self: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    wrap_dim(dim, self.ndim)
    require(dtype in (None, self.dtype), lambda: f"cannot accumulate as {dtype} within a tensor of {self.dtype}")
    if self.ndim and not is_empty(self.shape):
        require_kernel_for(self, NUMBERS)
        require_writable(self)
    return self


@kernel("_logcumsumexp")
def logcumsumexp(on: Target, self: Tensor, dim: int) -> Spec:
    wrap_dim(dim, self.ndim)
    if self.ndim and not is_empty(self.shape):
        require_kernel_for(self, INEXACT)
    return contiguous_like(self)


@kernel("_cummax_helper", "_cummin_helper", compiles=False)
def cummax_helper(on: Target, self: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    require_kernel_for(self, REALS | BOOL)
    require_same_dtype(self, values)
    require_dtype(indices, {torch.int64}, "indices")


@kernel("segment_reduce", source="SegmentReduce.cpp")
def segment_reduce(
    on: Target,
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Any,
) -> Spec:
    require_choice(reduce, ("max", "min", "amax", "amin", "mean", "sum", "prod"), "reduce")
    require(indices is None and (lengths is not None or offsets is not None), lambda: "needs lengths or offsets")
    bounds: Any = lengths if offsets is None else offsets
    require(
        1 <= bounds.ndim <= data.ndim and wrap_dim(axis, data.ndim) == bounds.ndim - 1,
        lambda: f"axis {axis} must be the last of {shape(bounds)}",
    )
    require(unsafe or offsets is not None or has_elements(bounds.shape), lambda: "lengths cannot be empty")
    require_sizes(bounds, [*data.shape[: bounds.ndim - 1], bounds.shape[-1]], "lengths or offsets")
    require_kernel_for(data, FLOATS)
    require_kernel_for(bounds, INDICES)
    count = bounds.shape[-1] - int(offsets is not None)
    require_lengths_not_negative([count])
    return new(with_size(data.shape, bounds.ndim - 1, count), data.dtype)
