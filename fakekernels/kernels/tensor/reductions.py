"""Reductions. Their results are contiguous. Mirrors ReduceOps.cpp, TensorCompare.cpp and Sorting.cpp."""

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
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, FLOATS, INDICES, INEXACT, NUMBERS, REALS, common_dtype, real_part
from fakekernels.rules.forms import Out, into_each
from fakekernels.rules.results import Spec, contiguous_like, new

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
def total(x: Tensor, dims: _Dims, keep: bool, dtype: torch.dtype | None) -> Spec:
    return new(_reduced_sizes(x, dims, keep), _summed_dtype(x, dtype))


@kernel("nansum", out=_SETS_DTYPE)
def total_of_numbers(x: Tensor, dims: _Dims, keep: bool, dtype: torch.dtype | None) -> Spec:
    require_dtype(x, REALS | BOOL)
    return total(x, dims, keep, dtype)


@kernel("prod.dim_int", out=_SETS_DTYPE._replace(name="int_out"))
def product_along(x: Tensor, dim: int, keep: bool, dtype: torch.dtype | None) -> Spec:
    return total(x, [dim], keep, dtype)


@kernel("mean.dim", out=_SETS_DTYPE._replace(name="out"))
def mean(x: Tensor, dims: _Dims, keep: bool, dtype: torch.dtype | None) -> Spec:
    require_dtype(dtype or x.dtype, INEXACT)
    return total(x, dims, keep, dtype)


@kernel("var.correction", "std.correction", out=_SETS_DTYPE)
def spread(x: Tensor, dims: _Dims, correction: Any, keep: bool) -> Spec:
    require_dtype(x, INEXACT)
    return new(_reduced_sizes(x, dims, keep), real_part(x.dtype))


@kernel("var_mean.correction", "std_mean.correction")
def spread_and_mean(x: Tensor, *options: Any) -> tuple[Spec, Spec]:
    result = spread(x, *options)
    return result, result._replace(dtype=x.dtype)


@kernel("linalg__powsum")
def sum_of_powers(x: Tensor, order: Any, dims: _Dims, keep: bool, dtype: torch.dtype | None) -> Spec:
    require_kernel_for(dtype or x.dtype, INEXACT)
    return new(_reduced_sizes(x, dims, keep), real_part(dtype or x.dtype))


@kernel("linalg_vector_norm")
def vector_norm(x: Tensor, order: Any, dims: _Dims, keep: bool, dtype: torch.dtype | None) -> Spec:
    require_up_front(x)
    require(not isinstance(order, complex), lambda: f"ord must be real, got {order}")
    if dtype is not None:
        is_wider = (
            dtype.is_complex == x.is_complex()
            and dtype in INEXACT
            and common_dtype((new([1], x.dtype), new([1], dtype))) == dtype
        )
        require(is_wider, lambda: f"{x.dtype} cannot be converted to {dtype} without narrowing")
    result = new(_reduced_sizes(x, dims, keep), real_part(dtype or x.dtype))
    if type(order) in (int, float) and (order < 0 or order == math.inf) and x.ndim:
        reduced = [x.shape[dim] for dim in dims] if dims else x.shape
        require(has_elements(reduced), lambda: f"the {order} norm has no value over an empty dim of {shape(x)}")
    return result


@kernel("any.dim", "all.dim", out=_SETS_DTYPE._replace(name="out"))
def truth_along(x: Tensor, dim: int, keep: bool) -> Spec:
    return new(_reduced_sizes(x, [dim], keep), torch.uint8 if x.dtype == torch.uint8 else torch.bool)


@kernel("any.dims", "all.dims", out=_SETS_DTYPE)
def truth_over(x: Tensor, dims: _Dims, keep: bool) -> Spec:
    """Here an empty list of dims reduces none."""
    sizes = x.shape if dims is not None and not dims else _reduced_sizes(x, dims, keep)
    return new(sizes, torch.uint8 if x.dtype == torch.uint8 else torch.bool)


@kernel("amax", "amin")
def extreme(x: Tensor, dims: _Dims = None, keep: bool = False) -> Spec:
    result = new(_reduced_sizes(x, dims, keep, needs_elements=True), x.dtype)
    if not is_empty(result.sizes):
        require_kernel_for(x, REALS | BOOL)
    return result


kernel("max", "min", out=Out("unary_out"))(extreme)


@kernel("aminmax", "_aminmax", "_aminmax.dim", out=None)
def extremes(x: Tensor, dim: int | None = None, keep: bool = False) -> tuple[Spec, Spec]:
    require_kernel_for(x, REALS | BOOL)
    result = extreme(x, None if dim is None else [dim], keep)
    return result, result


kernel("_aminmax", "_aminmax.dim", functional=False)(extremes)


@kernel("aminmax.out")
def extremes_out(*args: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    if versions.TORCH >= versions.AMINMAX_REFUSES_OVERLAP:
        require_apart(*out)
    return into_each(out, extremes(*args))


@kernel("max.dim", out=Out("dim_max"))
@kernel("min.dim", out=Out("dim_min"))
def chosen_with_index(x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    values = extreme(x, [dim], keep)
    return values, values._replace(dtype=torch.int64)


def _ranked(x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    values = new(_reduced_sizes(x, [dim], keep, needs_elements=True), x.dtype)
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(x, REALS)
    return values, values._replace(dtype=torch.int64)


@kernel("mode", out=Out("values"))
def most_frequent(x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    return chosen_with_index(x, dim, keep) if x.ndim else _ranked(x, dim, keep)


@kernel("median.dim", "nanmedian.dim", out=Out("dim_values"))
def median(x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    if x.ndim == 0:
        require_kernel_for(x, REALS)
    return _ranked(x, dim, keep)


@kernel("kthvalue", out=Out("values", apart=True))
def kth_value(x: Tensor, rank: Int, dim: int, keep: bool) -> tuple[Spec, Spec]:
    results, length = _ranked(x, dim, keep), x.shape[dim] if x.ndim else 1
    require((rank >= 1) & (rank <= length), lambda: f"k must lie in [1, {length}], got {rank}")
    return results


@kernel("cumsum", "cumprod", out=None, in_place=False)
def accumulate(x: Tensor, dim: int, dtype: torch.dtype | None) -> Spec:
    wrap_dim(dim, x.ndim)
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(_summed_dtype(x, dtype), NUMBERS)
    return contiguous_like(x, _summed_dtype(x, dtype))


@kernel("cumsum_", "cumprod_")
def accumulate_in_place(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    wrap_dim(dim, x.ndim)
    require(dtype in (None, x.dtype), lambda: f"cannot accumulate as {dtype} within a tensor of {x.dtype}")
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(x, NUMBERS)
        require_writable(x)
    return x


@kernel("_logcumsumexp")
def log_accumulate(x: Tensor, dim: int) -> Spec:
    wrap_dim(dim, x.ndim)
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(x, INEXACT)
    return contiguous_like(x)


@kernel("_cummax_helper", "_cummin_helper", compiles=False)
def running_extreme(x: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    require_kernel_for(x, REALS | BOOL)
    require_same_dtype(x, values)
    require_dtype(indices, {torch.int64}, "indices")


@kernel("segment_reduce")
def reduce_segments(
    x: Tensor, reduction: str, lengths: Any, indices: Any, offsets: Any, axis: int, unsafe: bool, _: Any
) -> Spec:
    require_choice(reduction, ("max", "min", "amax", "amin", "mean", "sum", "prod"), "reduce")
    require(indices is None and (lengths is not None or offsets is not None), lambda: "needs lengths or offsets")
    bounds = lengths if offsets is None else offsets
    require(
        1 <= bounds.ndim <= x.ndim and wrap_dim(axis, x.ndim) == bounds.ndim - 1,
        lambda: f"axis {axis} must be the last of {shape(bounds)}",
    )
    require(unsafe or offsets is not None or has_elements(bounds.shape), lambda: "lengths cannot be empty")
    require_sizes(bounds, [*x.shape[: bounds.ndim - 1], bounds.shape[-1]], "lengths or offsets")
    require_kernel_for(x, FLOATS)
    require_kernel_for(bounds, INDICES)
    count = bounds.shape[-1] - int(offsets is not None)
    require_lengths_not_negative([count])
    return new(with_size(x.shape, bounds.ndim - 1, count), x.dtype)
