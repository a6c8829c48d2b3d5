"""Factorisations and functions of one matrix. Mirrors BatchLinearAlgebra.cpp and LinearAlgebra.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.backends import CPU_AND_CUDA, Linalg, linalg_library
from fakekernels.kernels.linalg.matrix import (
    into_adjoint,
    lapack_matrices,
    require_lapack_to_run,
    require_matrix,
    require_square,
    require_up_front,
    status,
)
from fakekernels.layouts import iterator
from fakekernels.layouts.symbolic import all_same, any_unbacked, equals, is_empty, product, same, smaller
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import COMPLEX, INEXACT, LAPACK, complex_form, real_part
from fakekernels.rules.elementwise import promoted
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import AS_FUNCTIONAL, Spec, like, matrices, new, nothing

_CUSOLVER_SVD_DRIVERS = (None, "gesvd", "gesvdj", "gesvda")


@kernel("_linalg_svd", devices=CPU_AND_CUDA, out=None, cacheable=False)
def svd(a: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None) -> tuple[Spec, ...]:
    require_matrix(a)
    require_lapack_to_run(a, inexact_up_front=True)
    *batch, rows, columns = a.shape
    rank, on_cusolver = smaller(rows, columns), linalg_library(a.device) is Linalg.CUSOLVER
    if not is_empty(a.shape):
        drivers = _CUSOLVER_SVD_DRIVERS if on_cusolver else (None,)
        require_of_device(driver in drivers, lambda: f"driver must be one of {drivers} on this backend, got {driver!r}")
    values = new([*batch, rank], real_part(a.dtype))
    if not compute_uv:
        return nothing(a.dtype), values, nothing(a.dtype)
    left = lapack_matrices([*batch, rows, rows if full_matrices else rank], a.dtype)
    right = lapack_matrices([*batch, columns if full_matrices else rank, columns], a.dtype)
    if on_cusolver:
        right = new(right.sizes, a.dtype)
    # CUDA computes V, of which Vh is the adjoint view. A preference for MAGMA changes only the strides.
    return left, values, right._replace(conj=a.device.type == "cuda" and a.is_complex() and not is_empty(a.shape))


@kernel("_linalg_svd.U", devices=CPU_AND_CUDA, cacheable=False)
def svd_out(*args: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    *others, right = svd(*args)
    return *map(into, out[:2], others), into_adjoint(out[2], right)


@kernel("_linalg_eigh", devices=CPU_AND_CUDA, out=Out("eigenvalues"))
def eigh(a: Tensor, triangle: str, compute_vectors: bool) -> tuple[Spec, ...]:
    require_square(a)
    require(triangle.upper() in ("L", "U"), lambda: f"UPLO must be 'L' or 'U', got {triangle!r}")
    require_lapack_to_run(a)
    vectors = lapack_matrices(a.shape, a.dtype) if compute_vectors else nothing(a.dtype)
    return new(a.shape[:-1], real_part(a.dtype)), vectors


@kernel("_linalg_eigvals", devices=CPU_AND_CUDA)
def eigenvalues(a: Tensor) -> Spec:
    require_square(a)
    require_dtype(a, INEXACT)
    require_kernel_for(a, LAPACK)
    return new(a.shape[:-1], complex_form(a.dtype))


@kernel("linalg_eigvals.out", devices=CPU_AND_CUDA)
def eigenvalues_out(a: Tensor, *, out: Sequence[Tensor]) -> Any:
    require_square(a)
    require_dtype(out[0], COMPLEX, "out")  # Refused before the dtype of the input is.
    return into(out[0], eigenvalues(a), Out(casts=True))


@kernel("linalg_eig", devices=CPU_AND_CUDA, out=None)
def eig(a: Tensor) -> tuple[Spec, ...]:
    values = eigenvalues(a)
    return values, (matrices if a.device.type == "cpu" else new)(a.shape, values.dtype)


@kernel("linalg_eig.out", devices=CPU_AND_CUDA)
def eig_out(a: Tensor, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    """On CUDA the results are always computed apart, and copied."""
    return into_each(out, eig(a), Out(casts=True, restrides_empty=(0, 1) if a.device.type == "cpu" else ()))


@kernel("linalg_qr", devices=CPU_AND_CUDA)
def qr(a: Tensor, mode: str) -> tuple[Spec, ...]:
    require_matrix(a)
    require(mode in ("reduced", "complete", "r"), lambda: f"mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    require_up_front(a)
    require_kernel_for(a, LAPACK)
    *batch, rows, columns = a.shape
    inner = rows if mode == "complete" else smaller(rows, columns)
    orthogonal = nothing(a.dtype) if mode == "r" else lapack_matrices([*batch, rows, inner], a.dtype)
    return orthogonal, lapack_matrices([*batch, inner, columns], a.dtype)


@kernel("geqrf", devices=CPU_AND_CUDA, out=None)
def geqrf(a: Tensor) -> tuple[Spec, ...]:
    require_matrix(a)
    require_kernel_for(a, LAPACK)
    return matrices(a.shape, a.dtype), new([*a.shape[:-2], smaller(*a.shape[-2:])], a.dtype)


@kernel("geqrf.a", devices=CPU_AND_CUDA)
def geqrf_out(a: Tensor, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    policy = Out(
        casts=True, restrides_empty=() if versions.TORCH >= versions.QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES else (0,)
    )
    return into_each(out, geqrf(a), policy)


def _require_reflectors(a: Tensor, tau: Tensor) -> None:
    require_matrix(a, "input")
    require_min_ndim(tau, 1, "tau", IndexError)
    fits = tau.ndim == a.ndim - 1 and all_same(tau.shape[:-1], a.shape[:-2])
    require(fits, lambda: f"tau needs one dim beyond the batch dims of the input's {shape(a)}, got {shape(tau)}")
    require_same_dtype(a, tau)


@kernel("linalg_householder_product", devices=CPU_AND_CUDA, out=Out(casts=True, restrides_empty=(0,)))
def householder_product(a: Tensor, tau: Tensor) -> Spec:
    _require_reflectors(a, tau)
    require(a.shape[-2] >= a.shape[-1], lambda: f"the input needs at least as many rows as columns, got {shape(a)}")
    require(a.shape[-1] >= tau.shape[-1], lambda: f"tau of {shape(tau)} has more reflectors than {shape(a)} holds")
    require_kernel_for(a, LAPACK)
    return matrices(a.shape, a.dtype)


@kernel("ormqr", devices=CPU_AND_CUDA, out=Out(casts=True, restrides_empty=(0,)))
def ormqr(a: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool) -> Spec:
    _require_reflectors(a, tau)
    require_matrix(other, "other")
    order = other.shape[-2 if left else -1]
    fits = all_same(other.shape[:-2], a.shape[:-2]) & same(order, a.shape[-2])
    require(fits, lambda: f"other of {shape(other)} does not fit the reflectors in {shape(a)}")
    count = smaller(order, a.shape[-1])
    require(same(tau.shape[-1], count), lambda: f"tau needs {count} values a matrix, got {shape(tau)}")
    require_same_dtype(a, other)
    require_kernel_for(a, LAPACK)
    return matrices(other.shape, a.dtype)


def _require_lu_input(a: Tensor, pivot: bool) -> None:
    require_matrix(a)
    if a.device.type == "cpu" and not is_empty(a.shape):
        require_of_device(pivot, lambda: "LU without pivoting is not implemented on CPU")
    require_lapack_to_run(a)


@kernel("linalg_lu_factor_ex", devices=CPU_AND_CUDA)
def lu_factor(a: Tensor, pivot: bool, check_errors: bool) -> tuple[Spec, ...]:
    _require_lu_input(a, pivot)
    *batch, rows, columns = a.shape
    return lapack_matrices(a.shape, a.dtype), new([*batch, smaller(rows, columns)], torch.int32), status(batch)


def _lu_factors(a: Tensor, with_permutation: bool, with_triangles: bool) -> tuple[Spec, ...]:
    *batch, rows, columns = a.shape
    rank, absent = smaller(rows, columns), nothing(a.dtype)
    return (
        new([*batch, rows, rows], a.dtype) if with_permutation else absent,
        new([*batch, rows, rank], a.dtype) if with_triangles else absent,
        new([*batch, rank, columns], a.dtype) if with_triangles else absent,
    )


@kernel("linalg_lu", devices=CPU_AND_CUDA)
def lu(a: Tensor, pivot: bool) -> tuple[Spec, ...]:
    _require_lu_input(a, pivot)
    return _lu_factors(a, pivot, True)


@kernel("lu_unpack", devices=CPU_AND_CUDA)
def lu_unpack(packed: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> tuple[Spec, ...]:
    require_matrix(packed, "LU_data")
    if unpack_pivots:
        require_dtype(pivots, {torch.int32}, "LU_pivots")
    if unpack_pivots and versions.TORCH >= versions.LU_UNPACK_CHECKS_PIVOTS:
        require_sizes(pivots, [*packed.shape[:-2], smaller(*packed.shape[-2:])], "LU_pivots", ValueError)
    return _lu_factors(packed, unpack_pivots, unpack_data)


@kernel("linalg_ldl_factor_ex", devices=CPU_AND_CUDA)
def ldl_factor(a: Tensor, hermitian: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_square(a)
    require_lapack_to_run(a, inexact_up_front=True)
    on_magma = linalg_library(a.device) is Linalg.MAGMA and versions.TORCH < versions.LDL_FACTOR_LEAVES_MAGMA
    if on_magma and a.is_complex() and not is_empty(a.shape):
        require_of_device(hermitian, lambda: "MAGMA factorises a complex matrix only with hermitian=True")
    return lapack_matrices(a.shape, a.dtype), new(a.shape[:-1], torch.int32), status(a.shape[:-2])


@kernel("linalg_cholesky_ex", devices=CPU_AND_CUDA, out=Out("L"))
def cholesky_ex(a: Tensor, upper: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_square(a)
    require_lapack_to_run(a, inexact_up_front=True)
    return lapack_matrices(a.shape, a.dtype), status(a.shape[:-2])


@kernel("cholesky", devices=CPU_AND_CUDA, out=Out(contiguous=True, casts=True))
def cholesky(a: Tensor, upper: bool) -> Spec:
    if is_empty(a.shape):
        return new(a.shape, a.dtype)
    require_square(a)
    require_kernel_for(a, LAPACK)
    return matrices(a.shape, a.dtype)


@kernel("cholesky_inverse", devices=CPU_AND_CUDA, out=Out(casts=True, restrides_empty=(0,)))
def cholesky_inverse(factor: Tensor, upper: bool) -> Spec:
    require_square(factor)
    require_kernel_for(factor, LAPACK)
    return matrices(factor.shape, factor.dtype)


@kernel("linalg_inv_ex", devices=CPU_AND_CUDA, out=Out("inverse"))
def inverse(a: Tensor, check_errors: bool) -> tuple[Spec, ...]:
    require_square(a)
    require_up_front(a, LAPACK)
    return lapack_matrices(a.shape, a.dtype), status(a.shape[:-2])


@kernel("_linalg_det", devices=CPU_AND_CUDA, out=Out("result"))
def determinant(a: Tensor) -> tuple[Spec, ...]:
    require_square(a)
    require_lapack_to_run(a, inexact_up_front=True)
    return new(a.shape[:-2], a.dtype), lapack_matrices(a.shape, a.dtype), new(a.shape[:-1], torch.int32)


@kernel("_linalg_slogdet", devices=CPU_AND_CUDA, out=Out("sign"))
def log_determinant(a: Tensor) -> tuple[Spec, ...]:
    require_up_front(a, LAPACK)
    sign, *factors = determinant(a)
    return sign, sign._replace(dtype=real_part(a.dtype)), *factors


@kernel("linalg_matrix_exp", devices=CPU_AND_CUDA, out=Out(contiguous=True))
def matrix_exp(a: Tensor) -> Any:
    require_square(a)
    require_up_front(a)
    if equals(a.shape[-1], 0):
        return like(a)
    if equals(a.shape[-1], 1):
        return Spec(a.shape, iterator.elementwise(a.shape, [(a.shape, a.stride())]), a.dtype)
    if a.ndim > 3 and not any_unbacked(*a.shape, *a.stride()):
        is_flat = view_strides(a.shape, a.stride(), [product(a.shape[:-2]), *a.shape[-2:]]) is not None
        require(is_flat, lambda: f"the batch dims must be viewable as one, got {shape(a)} and strides {a.stride()}")
    return new(a.shape, a.dtype)


@kernel("linalg_matrix_sqrth")
def matrix_root(a: Tensor) -> Any:
    require_square(a)
    require_up_front(a, LAPACK)
    if equals(a.shape[-1], 0):
        return like(a)
    return promoted(new(a.shape, a.dtype), 0.5) if is_empty(a.shape) else AS_FUNCTIONAL  # It ends in a halving.
