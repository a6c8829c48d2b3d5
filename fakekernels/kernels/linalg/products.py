"""Matrix products. Mirrors LinearAlgebra.cpp and Blas.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts import dense
from fakekernels.layouts.iterator import expanded_strides
from fakekernels.layouts.premises import Bool
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    at_least_one,
    has_elements,
    hint,
    hints,
    is_empty,
    same,
    surely,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_all_fit,
    require_dtype,
    require_expandable,
    require_fill,
    require_fits,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, HALVES, INEXACT, NUMBERS, REALS, accumulator
from fakekernels.rules.elementwise import ITERATES, into_dtype, promoted
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import STOCK, Spec, contiguous_like, is_contiguous, new

_Scalar = Any
_ROW_ALIGNMENT = 16  # Bytes.


def _product_sizes(one: Tensor, other: Tensor, ndim: int = 2) -> list[Int]:
    require_ndim(one, [ndim], "the first matrix")
    require_ndim(other, [ndim], "the second matrix")
    fits = all_same([*one.shape[:-2], one.shape[-1]], other.shape[:-1])
    require(fits, lambda: f"matrices of {shape(one)} and {shape(other)} cannot be multiplied")
    return [*one.shape[:-1], other.shape[-1]]


@kernel("mm")
def matrix_product(one: Tensor, other: Tensor, ndim: int = 2) -> Spec:
    sizes = _product_sizes(one, other, ndim)
    require_same_dtype(one, other)
    if one.dtype == torch.bool and not is_empty([*one.shape, *other.shape]):
        require_kernel_for(one, NUMBERS)
    return new(sizes, one.dtype)


@kernel("bmm")
def batch_product(one: Tensor, other: Tensor) -> Spec:
    sizes = _product_sizes(one, other, 3)
    return new(sizes, other.dtype) if is_empty([*one.shape, *other.shape]) else matrix_product(one, other, 3)


def _added(x: Tensor, result: Spec, factor_sizes: Ints, beta: _Scalar, alpha: _Scalar) -> Spec:
    """beta * x + alpha * result. With nothing to multiply, x is scaled by an elementwise kernel."""
    require_same_dtype(result, x)
    require_expandable(x.shape, result.sizes, "the addend")
    if not is_empty(factor_sizes):
        require_all_fit((beta, alpha), accumulator(result.dtype))
    elif not is_empty(result.sizes) and beta != 0:
        into_dtype(promoted(x, beta), x.dtype)
    return result


@kernel("addmm", "_addmm_activation")
def add_matrix_product(x: Tensor, one: Tensor, other: Tensor, beta: _Scalar, alpha: _Scalar, *gelu: bool) -> Spec:
    if gelu:
        require_kernel_for(x, FLOATS if gelu[0] else REALS)
    return _added(x, matrix_product(one, other), [*one.shape, *other.shape], beta, alpha)


@kernel("addmv", out=None)
def add_vector_product(x: Tensor, matrix: Tensor, vector: Tensor, beta: _Scalar, alpha: _Scalar) -> Spec:
    if versions.TORCH < versions.ADDMV_CHECKS_ADDEND_DTYPE and not is_empty(matrix.shape):
        x = x.to(matrix.dtype)
    result = vector_product(matrix, vector)
    is_whole = all_same(x.shape, result.sizes) is True  # Then an empty matrix changes no size.
    if beta == 0 or (not is_empty(matrix.shape) if is_whole else surely(has_elements(matrix.shape))):
        return _added(x, result, matrix.shape, beta, alpha)
    # The addend is scaled, by beta in its own dtype, into the result, which shrinks to its sizes.
    require_fill(beta, x.dtype, ())
    _added(x, result, matrix.shape, 0, alpha)
    return contiguous_like(x)


@kernel("addmv.out")
def add_vector_product_out(x: Tensor, matrix: Tensor, *args: Any, out: Sequence[Tensor]) -> Any:
    result = add_vector_product(x, matrix, *args)
    return into(out[0], result, Out(restrides=hints(result.sizes) != hints(matrix.shape[:1])))


@kernel("addr", out=ITERATES)
def add_outer_product(x: Tensor, column: Tensor, row: Tensor, beta: _Scalar, alpha: _Scalar) -> Spec:
    require_ndim(column, [1], "vec1")
    require_ndim(row, [1], "vec2")
    sizes = [*column.shape, *row.shape]
    require_expandable(x.shape, sizes, "the addend")
    addend = Spec(sizes, expanded_strides(x.shape, x.stride(), sizes), x.dtype)
    upright = Spec([sizes[0], 1], view_strides(column.shape, column.stride(), [sizes[0], 1]) or (), column.dtype)
    result = promoted(addend, upright, row)
    for factor in (beta, alpha):
        is_allowed = (
            result.dtype == torch.bool if isinstance(factor, bool) else type(factor) is int or result.dtype in INEXACT
        )
        require(is_allowed, lambda: f"beta {beta} and alpha {alpha} do not suit a result of {result.dtype}")
        require_fits(factor, result.dtype)
    return result


@kernel("addbmm", in_place=False)
def add_summed_products(x: Tensor, one: Tensor, other: Tensor, beta: _Scalar, alpha: _Scalar) -> Spec:
    if is_empty(one.shape[:1]) and beta != 0:  # Scaled even if it has no elements.
        into_dtype(promoted(x, beta), x.dtype)
    if (
        x.dtype == torch.bool
        and one.ndim
        and hint(one.shape[0]) > 1
        and not is_empty([*one.shape[1:2], *other.shape[2:]])
    ):
        require_kernel_for(x, NUMBERS)  # From the second product on, beta is the integer 1.
    return _added(x, new(matrix_product(one, other, 3).sizes[1:], one.dtype), [*one.shape, *other.shape], beta, alpha)


@kernel("addbmm_")
def add_summed_products_in_place(x: Tensor, *args: Any) -> Any:
    """Unlike other in-place forms, this one grows its target."""
    return into(x, add_summed_products(x, *args))


@kernel("baddbmm")
def add_batch_product(x: Tensor, one: Tensor, other: Tensor, beta: _Scalar, alpha: _Scalar) -> Spec:
    result = batch_product(one, other)
    if is_empty([*one.shape, *other.shape]):  # Then the second factor's dtype goes unchecked, and is the result's.
        _added(x, result._replace(dtype=one.dtype), [0], beta, alpha)
        return result
    return _added(x, result, [*one.shape, *other.shape], beta, alpha)


@kernel("mv")
def vector_product(matrix: Tensor, vector: Tensor) -> Spec:
    require_ndim(matrix, [2], "mat")
    require_sizes(vector, matrix.shape[1:], "vec")
    require_same_dtype(matrix, vector)
    if not is_empty(matrix.shape):
        require_kernel_for(matrix, NUMBERS)
    return new(matrix.shape[:1], matrix.dtype)


@kernel("linalg_cross", out=Out(apart=True))
def linalg_cross(x: Tensor, other: Tensor, dim: int) -> Spec:
    require_ndim(other, [x.ndim], "other")
    require_min_ndim(x, 1, error=IndexError)
    dim = wrap_dim(dim, x.ndim)
    for each in (x, other):
        require(same(each.shape[dim], 3), lambda: f"dim {dim} needs size 3, got {shape(x)} and {shape(other)}")
    require_kernel_for(x, NUMBERS)
    require_same_dtype(x, other)
    return new(broadcast(x.shape, other.shape), x.dtype)


@kernel("_trilinear")
def trilinear(one: Tensor, two: Tensor, three: Tensor, *options: Any) -> Spec:
    """Each factor lacks some dims. Their products are added into zeros, slice by slice along `unrolled`."""
    factors, (*lacking, summed, unrolled) = (one, two, three), options
    ndim = one.ndim + len(lacking[0])
    require(0 <= unrolled < ndim, lambda: f"unroll_dim must lie in [0, {ndim}), got {unrolled}")
    given: list[list[Int]] = [[] for _ in range(ndim)]
    for factor, dims in zip(factors, lacking, strict=True):
        require_ndim(factor, [ndim - len(dims)], "a factor")
        for dim, size in zip(sorted(set(range(ndim)) - set(wrap_dims(dims, ndim))), factor.shape, strict=True):
            given[dim].append(size)
    summed, sizes = wrap_dims(summed, ndim), [each[-1] if each else 0 for each in given]
    if given[unrolled] and not any(is_empty(factor.shape) for factor in factors):
        require_same_dtype(*factors)
        require_kernel_for(one, NUMBERS)
        for dim, each in enumerate(given):
            for size in each:
                may_broadcast = dim != unrolled and 1 in hints([size, sizes[dim]] if dim in summed else [size])
                require(may_broadcast or same(size, sizes[dim]), lambda: f"the factors' sizes do not fit: {given}")
    return new([size for dim, size in enumerate(sizes) if dim not in summed], one.dtype)


@kernel("_int_mm.out")
def integer_product_into(one: Tensor, other: Tensor, *, out: Sequence[Tensor]) -> Any:
    require_sizes(out[0], _product_sizes(one, other), "out")
    return into(out[0], torch.ops.aten._int_mm(one, other), Out(must_be_contiguous=True))


@kernel("_compute_linear_combination", out=None)
def linear_combination(x: Tensor, coefficients: Tensor) -> Spec:
    require(x.ndim > 0 and has_elements(x.shape), lambda: f"cannot combine the slices of {shape(x)}")
    require_min_ndim(coefficients, 2, "coefficients", IndexError)
    require_kernel_for(x, NUMBERS)
    return new([coefficients.shape[0], *x.shape[1:]], x.dtype)


@kernel("_compute_linear_combination.out")
def linear_combination_into(x: Tensor, coefficients: Tensor, *, out: Sequence[Tensor]) -> Tensor:
    linear_combination(x, coefficients)
    require_expandable([coefficients.shape[0], *x.shape[1:]], out[0].shape, "the result")
    return out[0]  # It accumulates, and never resizes.


def _is_aligned(x: Tensor) -> Bool:
    """Row-major or column-major, with each line starting on a boundary."""
    (rows, columns), (down, across) = x.shape[-2:], x.stride()[-2:]
    is_column_major = hint(down) == 1 and hint(across) >= max(hint(rows), 1)
    length, line, step = (rows, across, down) if is_column_major else (columns, down, across)
    return same(step, 1) & (line >= at_least_one(length)) & (line % (_ROW_ALIGNMENT // x.itemsize) == 0)


@kernel("_grouped_mm", out=Out(contiguous=True))
def grouped_product(one: Tensor, other: Tensor, offsets: Any, bias: Any, dtype: torch.dtype | None) -> Spec:
    if one.ndim != 3 or other.ndim != 3 or offsets is not None or bias is not None or dtype not in (None, one.dtype):
        return STOCK
    require_dtype(one, HALVES | {torch.float32})
    require(_is_aligned(one) & _is_aligned(other), lambda: f"rows or columns must be {_ROW_ALIGNMENT}-byte aligned")
    batch, rows, columns = matrix_product(one, other, 3).sizes
    alignment = _ROW_ALIGNMENT // one.itemsize
    line = (columns + alignment - 1) // alignment * alignment
    if versions.TORCH >= versions.GROUPED_PRODUCT_STEPS_OVER_EMPTY_DIMS:
        return Spec([batch, rows, columns], dense.row_major([batch, rows, line]), one.dtype)
    return Spec([batch, rows, columns], [rows * line, line, 1], one.dtype)


@kernel("_weight_int8pack_mm")
def product_with_bytes(x: Tensor, weight: Tensor, scales: Tensor) -> Spec:
    require_ndim(x, [2])
    require_ndim(weight, [2], "the weight")
    require(
        hint(x.stride(1)) == 1 and is_contiguous(weight), lambda: "the input's rows and the weight must be contiguous"
    )
    require_sizes(weight, [weight.shape[0], x.shape[1]], "the weight")
    require_sizes(scales, weight.shape[:1], "scales")
    require_dtype(x, HALVES | {torch.float32})
    require_dtype(weight, {torch.int8}, "the weight")
    require_same_dtype(x, scales)
    return new([x.shape[0], weight.shape[0]], x.dtype)


@kernel("_weight_int4pack_mm_for_cpu")
def product_with_nibbles(x: Tensor, weight: Tensor, group_size: int, scales: Tensor) -> Spec:
    require(is_contiguous(x) and is_contiguous(weight), lambda: "the input and the weight must be contiguous")
    return STOCK
