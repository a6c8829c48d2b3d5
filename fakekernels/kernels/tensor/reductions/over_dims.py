"""Reductions. Their results are contiguous."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import require_up_front
from fakekernels.layouts.symbolic import Int, has_elements, hints, is_empty
from fakekernels.rules.checks import (
    require,
    require_apart,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_of_device,
    shape,
    wrap_dims,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, MODELLED, REALS, at_least_float, common_dtype, real_part
from fakekernels.rules.forms import Out, into_each
from fakekernels.rules.results import Resized, Spec, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ReduceOps.cpp, TensorCompare.cpp, Sorting.cpp", CPU | CUDA)

_Dims = Sequence[int] | None
_MAX_DIMS = 64
_MAX_CUDA_DIMS = 25
_SETS_DTYPE = Out(sets_dtype=True)


def _reduced_sizes(x: Tensor, dims: _Dims, keep: bool, needs_elements: bool = False) -> list[Int]:
    """No dims at all stands for every dim."""
    require(x.ndim <= _MAX_DIMS, lambda: f"cannot reduce more than {_MAX_DIMS} dims, got {x.ndim}")
    chosen = wrap_dims(dims, x.ndim) if dims else range(x.ndim)
    if needs_elements and x.ndim:
        is_possible = has_elements([x.shape[dim] for dim in chosen])
        require(is_possible, lambda: f"cannot reduce an empty dim of {shape(x)}", IndexError if dims else RuntimeError)
    return [1 if dim in chosen else size for dim, size in enumerate(x.shape) if keep or dim not in chosen]


def summed_dtype(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (x.dtype if x.dtype in INEXACT else torch.int64)


@kernel("sum.dim_IntList", out=_SETS_DTYPE._replace(name="IntList_out"))
def sum_dim(on: Target, self: Tensor, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    return new(_reduced_sizes(self, dim, keepdim), summed_dtype(self, dtype))


@kernel("nansum", out=_SETS_DTYPE)
def nansum(on: Target, self: Tensor, dim: _Dims, keepdim: bool, dtype: torch.dtype | None) -> Spec:
    require_dtype(self, on.either(cpu=REALS | BOOL, cuda=MODELLED))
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


@kernel("hash_tensor")
def hash_tensor(on: Target, self: Tensor, dim: _Dims, keepdim: bool, mode: int) -> Spec:
    require_choice(mode, (0,), "mode")
    require_kernel_for(self, REALS | BOOL)
    return new(_reduced_sizes(self, dim, keepdim, needs_elements=True), torch.uint64)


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


@kernel("logsumexp", out=None)
def logsumexp(on: Target, self: Tensor, dim: Sequence[int], keepdim: bool) -> Spec:
    is_squeezed = bool(dim) or keepdim or not self.ndim or is_empty(self.shape)
    require(is_squeezed, lambda: "an empty list of dims needs keepdim")
    return new(_reduced_sizes(self, dim, keepdim), at_least_float(on, self.dtype))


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


@kernel("argmax", "argmin")
def argmax(on: Target, self: Tensor, dim: int | None, keepdim: bool) -> Spec:
    require_kernel_for(self, REALS)
    return new(_reduced_sizes(self, None if dim is None else [dim], keepdim, needs_elements=True), torch.int64)


@kernel("aminmax", "_aminmax", "_aminmax.dim", out=None)
def aminmax(on: Target, self: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Spec, Spec]:
    if not on.is_cuda:
        require_kernel_for(self, REALS | BOOL)
    result = amax(on, self, None if dim is None else [dim], keepdim)
    return result, result


kernel("_aminmax", "_aminmax.dim", functional=False)(aminmax)


def _into_pair(
    on: Target, x: Tensor, out: Sequence[Tensor], results: Sequence[Spec], takes_empty: bool = False
) -> tuple[Any, ...]:
    """CUDA writes both at the same offsets."""
    written = into_each(out, results)
    if on.is_cuda and x.ndim and (takes_empty or not is_empty(x.shape)):
        one, other = (hints(each.spec.strides if isinstance(each, Resized) else each.stride()) for each in written)
        require_of_device(one == other, lambda: f"the out tensors need the same strides, got {one} and {other}")
    return written


@kernel("aminmax.out")
def aminmax_out(on: Target, self: Tensor, dim: int | None, keepdim: bool, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    if on.release >= versions.AMINMAX_REFUSES_OVERLAP:
        require_apart(*out)
    return _into_pair(on, self, out, aminmax(on, self, dim, keepdim), takes_empty=True)


@kernel("max.dim", "min.dim", out=None)
def max_dim(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    values = amax(on, self, [dim], keepdim)
    return values, values._replace(dtype=torch.int64)


@kernel("max.dim_max", "min.dim_min")
def max_dim_out(on: Target, self: Tensor, dim: int, keepdim: bool, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    return _into_pair(on, self, out, max_dim(on, self, dim, keepdim))


def _ranked(on: Target, x: Tensor, dim: int, keep: bool) -> tuple[Spec, Spec]:
    values = new(_reduced_sizes(x, [dim], keep, needs_elements=True), x.dtype)
    if x.ndim and not is_empty(x.shape):
        require_kernel_for(x, REALS)
        is_indexable = not on.is_cuda or x.ndim <= _MAX_CUDA_DIMS
        require_of_device(is_indexable, lambda: f"cannot rank more than {_MAX_CUDA_DIMS} dims, got {x.ndim}")
    return values, values._replace(dtype=torch.int64)


@kernel("mode", out=Out("values"))
def mode(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    return max_dim(on, self, dim, keepdim) if self.ndim else _ranked(on, self, dim, keepdim)


@kernel("median.dim", "nanmedian.dim", out=Out("dim_values"))
def median(on: Target, self: Tensor, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    if self.ndim == 0:
        require_kernel_for(self, REALS)
    is_indexable = not on.is_cuda or self.ndim < _MAX_CUDA_DIMS or is_empty(self.shape)
    require_of_device(is_indexable, lambda: f"cannot rank {_MAX_CUDA_DIMS} dims or more, got {self.ndim}")
    return _ranked(on, self, dim, keepdim)


@kernel("median", "nanmedian")
def median_of_all(on: Target, self: Tensor) -> Spec:
    if not is_empty(self.shape):
        require_kernel_for(self, on.either(cpu=REALS, cuda=REALS | BOOL))
    return new((), self.dtype)


@kernel("kthvalue", out=Out("values", apart=True))
def kthvalue(on: Target, self: Tensor, k: Int, dim: int, keepdim: bool) -> tuple[Spec, Spec]:
    results, length = _ranked(on, self, dim, keepdim), self.shape[dim] if self.ndim else 1
    require((k >= 1) & (k <= length), lambda: f"k must lie in [1, {length}], got {k}")
    return results
