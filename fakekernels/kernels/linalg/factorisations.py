"""Factorisations of one matrix."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import (
    into_adjoint,
    lapack_matrices,
    require_lapack_to_run,
    require_matrix,
    require_square,
    require_up_front,
    status,
)
from fakekernels.layouts.symbolic import all_same, is_empty, same, smaller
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
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import COMPLEX, INEXACT, LAPACK, complex_form, real_part
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Resized, Spec, matrices, new, nothing
from fakekernels.target import CPU, CUDA, Linalg, Target

kernel = Family(__name__, "BatchLinearAlgebra.cpp", CPU | CUDA)

_CUSOLVER_SVD_DRIVERS = (None, "gesvd", "gesvdj", "gesvda")


@kernel("_linalg_svd", out=None, cacheable=False)
def linalg_svd(on: Target, A: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None) -> tuple[Spec, ...]:
    require_matrix(A)
    require_lapack_to_run(on, A, inexact_up_front=True)
    *batch, rows, columns = A.shape
    rank, on_cusolver = smaller(rows, columns), on.linalg is Linalg.CUSOLVER
    if not is_empty(A.shape):
        drivers = _CUSOLVER_SVD_DRIVERS if on_cusolver else (None,)
        require_of_device(driver in drivers, lambda: f"driver must be one of {drivers} on this backend, got {driver!r}")
    values = new([*batch, rank], real_part(A.dtype))
    if not compute_uv:
        return nothing(A.dtype), values, nothing(A.dtype)
    left = lapack_matrices([*batch, rows, rows if full_matrices else rank], A.dtype)
    right = lapack_matrices([*batch, columns if full_matrices else rank, columns], A.dtype)
    if on_cusolver:
        right = new(right.sizes, A.dtype)
    # CUDA computes V, of which Vh is the adjoint view. A preference for MAGMA changes only the strides.
    return left, values, right._replace(conj=on.device == "cuda" and A.is_complex() and not is_empty(A.shape))


@kernel("_linalg_svd.U", cacheable=False)
def linalg_svd_out(
    on: Target, A: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None, *, out: Sequence[Tensor]
) -> tuple[Tensor | Resized, ...]:
    *others, right = linalg_svd(on, A, full_matrices, compute_uv, driver)
    return *map(into, out[:2], others), into_adjoint(out[2], right)


@kernel("_linalg_eigh", out=Out("eigenvalues"))
def linalg_eigh(on: Target, A: Tensor, UPLO: str, compute_v: bool) -> tuple[Spec, ...]:
    require_square(A)
    require(UPLO.upper() in ("L", "U"), lambda: f"UPLO must be 'L' or 'U', got {UPLO!r}")
    require_lapack_to_run(on, A)
    vectors = lapack_matrices(A.shape, A.dtype) if compute_v else nothing(A.dtype)
    return new(A.shape[:-1], real_part(A.dtype)), vectors


@kernel("_linalg_eigvals")
def linalg_eigvals(on: Target, self: Tensor) -> Spec:
    require_square(self)
    require_dtype(self, INEXACT)
    require_kernel_for(self, LAPACK)
    return new(self.shape[:-1], complex_form(self.dtype))


@kernel("linalg_eigvals.out")
def linalg_eigvals_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> Tensor | Resized:
    require_square(self)
    require_dtype(out[0], COMPLEX, "out")  # Refused before the dtype of the input is.
    return into(out[0], linalg_eigvals(on, self), Out(casts=True))


@kernel("linalg_eig", out=None)
def linalg_eig(on: Target, self: Tensor) -> tuple[Spec, ...]:
    values = linalg_eigvals(on, self)
    return values, (matrices if on.device == "cpu" else new)(self.shape, values.dtype)


@kernel("linalg_eig.out")
def linalg_eig_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> tuple[Tensor | Resized, ...]:
    """On CUDA the results are always computed apart, and copied."""
    return into_each(out, linalg_eig(on, self), Out(casts=True, restrides_empty=(0, 1) if on.device == "cpu" else ()))


@kernel("linalg_qr")
def linalg_qr(on: Target, A: Tensor, mode: str) -> tuple[Spec, ...]:
    require_matrix(A)
    require(mode in ("reduced", "complete", "r"), lambda: f"mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    require_up_front(on, A)
    require_kernel_for(A, LAPACK)
    *batch, rows, columns = A.shape
    inner = rows if mode == "complete" else smaller(rows, columns)
    orthogonal = nothing(A.dtype) if mode == "r" else lapack_matrices([*batch, rows, inner], A.dtype)
    return orthogonal, lapack_matrices([*batch, inner, columns], A.dtype)


@kernel("geqrf", out=None)
def geqrf(on: Target, self: Tensor) -> tuple[Spec, ...]:
    require_matrix(self)
    require_kernel_for(self, LAPACK)
    return matrices(self.shape, self.dtype), new([*self.shape[:-2], smaller(*self.shape[-2:])], self.dtype)


@kernel("geqrf.a")
def geqrf_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> tuple[Tensor | Resized, ...]:
    keeps_strides = on.release >= versions.QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES
    return into_each(out, geqrf(on, self), Out(casts=True, restrides_empty=() if keeps_strides else (0,)))


def _require_reflectors(a: Tensor, tau: Tensor) -> None:
    require_matrix(a, "input")
    require_min_ndim(tau, 1, "tau", IndexError)
    fits = tau.ndim == a.ndim - 1 and all_same(tau.shape[:-1], a.shape[:-2])
    require(fits, lambda: f"tau needs one dim beyond the batch dims of the input's {shape(a)}, got {shape(tau)}")
    require_same_dtype(a, tau)


@kernel("linalg_householder_product", out=Out(casts=True, restrides_empty=(0,)))
def linalg_householder_product(on: Target, input: Tensor, tau: Tensor) -> Spec:
    _require_reflectors(input, tau)
    require(
        input.shape[-2] >= input.shape[-1],
        lambda: f"the input needs at least as many rows as columns, got {shape(input)}",
    )
    require(
        input.shape[-1] >= tau.shape[-1], lambda: f"tau of {shape(tau)} has more reflectors than {shape(input)} holds"
    )
    require_kernel_for(input, LAPACK)
    return matrices(input.shape, input.dtype)


@kernel("ormqr", out=Out(casts=True, restrides_empty=(0,)))
def ormqr(on: Target, self: Tensor, input2: Tensor, input3: Tensor, left: bool, transpose: bool) -> Spec:
    _require_reflectors(self, input2)
    require_matrix(input3, "other")
    order = input3.shape[-2 if left else -1]
    fits = all_same(input3.shape[:-2], self.shape[:-2]) & same(order, self.shape[-2])
    require(fits, lambda: f"other of {shape(input3)} does not fit the reflectors in {shape(self)}")
    count = smaller(order, self.shape[-1])
    require(same(input2.shape[-1], count), lambda: f"tau needs {count} values a matrix, got {shape(input2)}")
    require_same_dtype(self, input3)
    require_kernel_for(self, LAPACK)
    return matrices(input3.shape, self.dtype)


def _require_lu_input(on: Target, a: Tensor, pivot: bool) -> None:
    require_matrix(a)
    if on.device == "cpu" and not is_empty(a.shape):
        require_of_device(pivot, lambda: "LU without pivoting is not implemented on CPU")
    require_lapack_to_run(on, a)


@kernel("linalg_lu_factor_ex")
def linalg_lu_factor_ex(on: Target, A: Tensor, pivot: bool, check_errors: bool) -> tuple[Spec, ...]:
    _require_lu_input(on, A, pivot)
    *batch, rows, columns = A.shape
    return lapack_matrices(A.shape, A.dtype), new([*batch, smaller(rows, columns)], torch.int32), status(batch)


def _lu_factors(a: Tensor, with_permutation: bool, with_triangles: bool) -> tuple[Spec, ...]:
    *batch, rows, columns = a.shape
    rank, absent = smaller(rows, columns), nothing(a.dtype)
    return (
        new([*batch, rows, rows], a.dtype) if with_permutation else absent,
        new([*batch, rows, rank], a.dtype) if with_triangles else absent,
        new([*batch, rank, columns], a.dtype) if with_triangles else absent,
    )


@kernel("linalg_lu")
def linalg_lu(on: Target, A: Tensor, pivot: bool) -> tuple[Spec, ...]:
    _require_lu_input(on, A, pivot)
    return _lu_factors(A, pivot, True)


@kernel("lu_unpack")
def lu_unpack(
    on: Target, LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool, unpack_pivots: bool
) -> tuple[Spec, ...]:
    require_matrix(LU_data, "LU_data")
    if unpack_pivots:
        require_dtype(LU_pivots, {torch.int32}, "LU_pivots")
    if unpack_pivots and on.release >= versions.LU_UNPACK_CHECKS_PIVOTS:
        require_sizes(LU_pivots, [*LU_data.shape[:-2], smaller(*LU_data.shape[-2:])], "LU_pivots", ValueError)
    return _lu_factors(LU_data, unpack_pivots, unpack_data)


@kernel("linalg_ldl_factor_ex")
def linalg_ldl_factor_ex(on: Target, self: Tensor, hermitian: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_square(self)
    require_lapack_to_run(on, self, inexact_up_front=True)
    on_magma = on.linalg is Linalg.MAGMA and on.release < versions.LDL_FACTOR_LEAVES_MAGMA
    if on_magma and self.is_complex() and not is_empty(self.shape):
        require_of_device(hermitian, lambda: "MAGMA factorises a complex matrix only with hermitian=True")
    return lapack_matrices(self.shape, self.dtype), new(self.shape[:-1], torch.int32), status(self.shape[:-2])


@kernel("linalg_cholesky_ex", out=Out("L"))
def linalg_cholesky_ex(on: Target, self: Tensor, upper: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_square(self)
    require_lapack_to_run(on, self, inexact_up_front=True)
    return lapack_matrices(self.shape, self.dtype), status(self.shape[:-2])


@kernel("cholesky", out=Out(contiguous=True, casts=True))
def cholesky(on: Target, self: Tensor, upper: bool) -> Spec:
    if is_empty(self.shape):
        return new(self.shape, self.dtype)
    require_square(self)
    require_kernel_for(self, LAPACK)
    return matrices(self.shape, self.dtype)


@kernel("cholesky_inverse", out=Out(casts=True, restrides_empty=(0,)))
def cholesky_inverse(on: Target, self: Tensor, upper: bool) -> Spec:
    require_square(self)
    require_kernel_for(self, LAPACK)
    return matrices(self.shape, self.dtype)
