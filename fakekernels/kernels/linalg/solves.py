"""Linear systems and least squares."""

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
from fakekernels.layouts import dense
from fakekernels.layouts.dense import is_column_major
from fakekernels.layouts.iterator import expanded_strides
from fakekernels.layouts.symbolic import Int, Ints, all_same, is_empty, larger, same, smaller, surely
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_min_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import LAPACK, real_part
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Resized, Spec, matrices, new, nothing, spec_of, unbacked_size
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "BatchLinearAlgebra.cpp", CPU | CUDA)

_LSTSQ_DRIVERS = {"cpu": ("gelsy", "gels", "gelsd", "gelss"), "cuda": ("gels",)}  # The first is the default.


def _solution_sizes(a: Tensor, rhs: Ints, left: bool = True) -> list[Int]:
    """The sizes of X in AX = B, or in XA = B."""
    require_square(a)
    require(len(rhs) >= 2, lambda: f"B needs at least 2 dims, got sizes {list(rhs)}")
    require(same(a.shape[-1], rhs[-2 if left else -1]), lambda: f"B of sizes {list(rhs)} does not fit A of {shape(a)}")
    return [*broadcast(a.shape[:-2], rhs[:-2]), *rhs[-2:]]


def _is_vector(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or (b.ndim == a.ndim - 1 and surely(all_same(b.shape, a.shape[:-1])))


def _lu_solution(sizes: Ints, dtype: torch.dtype, left: bool) -> Spec:
    """XA = B is solved as its adjoint, and X is the adjoint view of that solution."""
    if left and len(sizes) > 1:
        return lapack_matrices(sizes, dtype)
    return new(sizes, dtype)._replace(conj=dtype.is_complex and not left and not is_empty(sizes))


@kernel("linalg_lu_solve", out=None)
def linalg_lu_solve(on: Target, LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool) -> Spec:
    require_up_front(on, LU)
    require_same_dtype(LU, B)
    require_dtype(pivots, {torch.int32}, "pivots")
    sizes = _solution_sizes(LU, B.shape, left)
    require_min_ndim(pivots, 1, "pivots", IndexError)
    require_sizes(pivots, LU.shape[:-1], "pivots")
    require_lapack_to_run(on, LU, B)
    return _lu_solution(sizes, B.dtype, left)


@kernel("linalg_lu_solve.out")
def linalg_lu_solve_out(
    on: Target, LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    return into_adjoint(out[0], linalg_lu_solve(on, LU, pivots, B, left, adjoint))


@kernel("_linalg_solve_ex", out=None)
def linalg_solve_ex(on: Target, A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_up_front(on, A)
    require_same_dtype(A, B)
    is_vector = _is_vector(A, B)
    sizes = _solution_sizes(A, [*B.shape, 1] if is_vector else B.shape, left)
    require(left or not is_vector, lambda: f"B cannot be a vector when left=False, got {shape(B)}")
    require_lapack_to_run(on, A)
    solution = _lu_solution(sizes[:-1] if is_vector else sizes, B.dtype, left)
    return solution, lapack_matrices(A.shape, A.dtype), new(A.shape[:-1], torch.int32), status(A.shape[:-2])


@kernel("_linalg_solve_ex.result")
def linalg_solve_ex_out(
    on: Target, A: Tensor, B: Tensor, left: bool, check_errors: bool, *, out: Sequence[Tensor]
) -> tuple[Tensor | Resized, ...]:
    solution, *factors = linalg_solve_ex(on, A, B, left, check_errors)
    return into_adjoint(out[0], solution), *map(into, out[1:], factors)


@kernel("linalg_solve_triangular")
def linalg_solve_triangular(on: Target, self: Tensor, B: Tensor, upper: bool, left: bool, unitriangular: bool) -> Spec:
    sizes = _solution_sizes(self, B.shape, left)
    require_kernel_for(self, LAPACK)
    # A conjugated column-major A is used as it lies, by solving the transposed system.
    full = [*sizes[:-2], *self.shape[-2:]]
    is_used_in_place = self.is_conj() and is_column_major(full, expanded_strides(self.shape, self.stride(), full))
    return (new if is_used_in_place else matrices)(sizes, self.dtype)


@kernel("triangular_solve", out=None)
def triangular_solve(
    on: Target, self: Tensor, A: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Spec, ...]:
    sizes = _solution_sizes(A, self.shape)
    require_same_dtype(A, self)
    require_kernel_for(A, LAPACK)
    return lapack_matrices(sizes, self.dtype), lapack_matrices([*sizes[:-2], *A.shape[-2:]], A.dtype)


@kernel("triangular_solve.X")
def triangular_solve_out(
    on: Target, self: Tensor, A: Tensor, upper: bool, transpose: bool, unitriangular: bool, *, out: Sequence[Tensor]
) -> tuple[Tensor | Resized, ...]:
    """Tensors that LAPACK can work in directly are laid out anew if they have no elements."""
    results = triangular_solve(on, self, A, upper, transpose, unitriangular)
    laid_out = [
        spec_of(x) if surely(all_same(x.shape, spec.sizes)) else spec for x, spec in zip(out, results, strict=True)
    ]
    is_direct = all(is_column_major(spec.sizes, spec.strides) for spec in laid_out)
    is_direct &= on.release < versions.QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES
    policy = Out(restrides_empty=(0,) if is_direct else ())
    return tuple(into(x, spec, policy) for x, spec in zip(out, results, strict=True))


@kernel("cholesky_solve", out=Out(contiguous=True, casts=True))
def cholesky_solve(on: Target, self: Tensor, input2: Tensor, upper: bool) -> Spec:
    sizes = _solution_sizes(input2, self.shape)
    require_same_dtype(input2, self)
    require_kernel_for(self, LAPACK)
    return matrices(sizes, self.dtype)


@kernel("_cholesky_solve_helper")
def cholesky_solve_helper(on: Target, self: Tensor, A: Tensor, upper: bool) -> Spec:
    by_triangular_solves = on.is_cuda and on.release >= versions.CUDA_CHOLESKY_SOLVE_IS_TRIANGULAR
    require_kernel_for(A if by_triangular_solves else self, LAPACK)
    if by_triangular_solves:
        require_same_dtype(self, A)
    return cholesky_solve(on, self, A, upper)


@kernel("linalg_ldl_solve")
def linalg_ldl_solve(on: Target, LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> Spec:
    require_square(LD)
    require_min_ndim(B, 2, "B", IndexError)
    sizes = _solution_sizes(LD, B.shape)
    require_up_front(on, LD)
    require_same_dtype(LD, B)
    require_sizes(pivots, LD.shape[:-1], "pivots")
    require_dtype(pivots, {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}, "pivots")
    if on.device == "cuda" and LD.is_complex() and not is_empty(LD.shape):
        require_of_device(not hermitian, lambda: "CUDA cannot solve a complex system with hermitian=True")
    require_lapack_to_run(on, LD)
    return lapack_matrices(sizes, B.dtype)


@kernel("linalg_lstsq", out=None)
def linalg_lstsq(on: Target, self: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> tuple[Spec, ...]:
    require_matrix(self)
    require_min_ndim(b, 1, "B")
    require_same_dtype(self, b)
    require(
        self.ndim - b.ndim in (0, 1),
        lambda: f"B needs as many dims as A of {shape(self)}, or one fewer; got {shape(b)}",
    )
    drivers = _LSTSQ_DRIVERS[on.device]
    chosen = drivers[0] if driver is None else driver.lower()
    require_of_device(chosen in drivers, lambda: f"driver must be one of {drivers} on {on.device}, got {driver!r}")
    is_vector = _is_vector(self, b)
    rhs = [*b.shape, 1] if is_vector else b.shape
    (rows, columns), width = self.shape[-2:], rhs[-1]
    require(same(rows, rhs[-2]), lambda: f"B of {shape(b)} needs as many rows as A of {shape(self)}")
    require_dtype(self, LAPACK)
    # Even where B is a matrix with a dim fewer than A, its first dims are taken for the batch.
    batch, real = broadcast(self.shape[:-2], rhs[: self.ndim - 2]), real_part(self.dtype)
    require_expandable(rhs, [*batch, rows, width], "B")
    # The solution is the top of the buffer that held B.
    height = larger(rows, columns)
    if is_vector:
        solution = Spec([*batch, columns], dense.row_major([*batch, height]), self.dtype)
    else:
        solution = Spec([*batch, columns, width], dense.column_major([*batch, height, width]), self.dtype)
    rank = nothing(torch.int64) if chosen == "gels" else new(self.shape[:-2], torch.int64)
    by_svd = chosen in ("gelsd", "gelss")
    singular_values = new([*self.shape[:-2], smaller(rows, columns)], real) if by_svd else nothing(real)
    if chosen == "gelsy" or not surely(rows > columns):
        residuals = nothing(real)
    elif by_svd:  # There are residuals only if every matrix has full rank.
        residuals = new([unbacked_size("aten.linalg_lstsq.default") for _ in range(len(batch) + 1)], real)
    else:
        residuals = new([*batch, width], real)
    return solution, residuals, rank, singular_values


@kernel("linalg_lstsq.out")
def linalg_lstsq_out(
    on: Target, self: Tensor, b: Tensor, rcond: float | None, driver: str | None, *, out: Sequence[Tensor]
) -> tuple[Tensor | Resized, ...]:
    chosen = (driver or _LSTSQ_DRIVERS[on.device][0]).lower()
    written = {"gels": (0,), "gelsy": (0, 1)}.get(chosen, (0, 1, 2))
    solution, residuals, *rest = linalg_lstsq(on, self, b, rcond, driver)
    # The residuals are always copied in, so their layout has no say in whether the others are.
    solved, *others = into_each([out[0], *out[2:]], [solution, *rest], Out(casts=True, restrides_empty=written))
    return solved, into(out[1], residuals, Out(casts=True)), *others
