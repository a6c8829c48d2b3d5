"""Linear systems and least squares. Mirrors BatchLinearAlgebra.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.backends import CPU_AND_CUDA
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
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import LAPACK, real_part
from fakekernels.rules.forms import Out, into, into_each
from fakekernels.rules.results import Spec, matrices, new, nothing, spec_of, unbacked_size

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


@kernel("linalg_lu_solve", devices=CPU_AND_CUDA, out=None)
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Spec:
    require_up_front(lu)
    require_same_dtype(lu, b)
    require_dtype(pivots, {torch.int32}, "pivots")
    sizes = _solution_sizes(lu, b.shape, left)
    require_min_ndim(pivots, 1, "pivots", IndexError)
    require_sizes(pivots, lu.shape[:-1], "pivots")
    require_lapack_to_run(lu, b)
    return _lu_solution(sizes, b.dtype, left)


@kernel("linalg_lu_solve.out", devices=CPU_AND_CUDA)
def lu_solve_out(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool, *, out: Sequence[Tensor]) -> Any:
    return into_adjoint(out[0], lu_solve(lu, pivots, b, left, adjoint))


@kernel("_linalg_solve_ex", devices=CPU_AND_CUDA, out=None)
def solve(a: Tensor, b: Tensor, left: bool, check_errors: bool) -> tuple[Spec, ...]:
    require_up_front(a)
    require_same_dtype(a, b)
    is_vector = _is_vector(a, b)
    sizes = _solution_sizes(a, [*b.shape, 1] if is_vector else b.shape, left)
    require(left or not is_vector, lambda: f"B cannot be a vector when left=False, got {shape(b)}")
    require_lapack_to_run(a)
    solution = _lu_solution(sizes[:-1] if is_vector else sizes, b.dtype, left)
    return solution, lapack_matrices(a.shape, a.dtype), new(a.shape[:-1], torch.int32), status(a.shape[:-2])


@kernel("_linalg_solve_ex.result", devices=CPU_AND_CUDA)
def solve_out(*args: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    solution, *factors = solve(*args)
    return into_adjoint(out[0], solution), *map(into, out[1:], factors)


@kernel("linalg_solve_triangular", devices=CPU_AND_CUDA)
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool) -> Spec:
    sizes = _solution_sizes(a, b.shape, left)
    require_kernel_for(a, LAPACK)
    # A conjugated column-major A is used as it lies, by solving the transposed system.
    full = [*sizes[:-2], *a.shape[-2:]]
    is_used_in_place = a.is_conj() and is_column_major(full, expanded_strides(a.shape, a.stride(), full))
    return (new if is_used_in_place else matrices)(sizes, a.dtype)


@kernel("triangular_solve", devices=CPU_AND_CUDA, out=None)
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unitriangular: bool) -> tuple[Spec, ...]:
    sizes = _solution_sizes(a, b.shape)
    require_same_dtype(a, b)
    require_kernel_for(a, LAPACK)
    return lapack_matrices(sizes, b.dtype), lapack_matrices([*sizes[:-2], *a.shape[-2:]], a.dtype)


@kernel("triangular_solve.X", devices=CPU_AND_CUDA)
def triangular_solve_out(*args: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    """Tensors that LAPACK can work in directly are laid out anew if they have no elements."""
    results = triangular_solve(*args)
    laid_out = [
        spec_of(x) if surely(all_same(x.shape, spec.sizes)) else spec for x, spec in zip(out, results, strict=True)
    ]
    is_direct = all(is_column_major(spec.sizes, spec.strides) for spec in laid_out)
    is_direct &= versions.TORCH < versions.QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES
    policy = Out(restrides_empty=(0,) if is_direct else ())
    return tuple(into(x, spec, policy) for x, spec in zip(out, results, strict=True))


@kernel("cholesky_solve", devices=CPU_AND_CUDA, out=Out(contiguous=True, casts=True))
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Spec:
    sizes = _solution_sizes(factor, b.shape)
    require_same_dtype(factor, b)
    require_kernel_for(b, LAPACK)
    return matrices(sizes, b.dtype)


@kernel("_cholesky_solve_helper", devices=CPU_AND_CUDA)
def cholesky_solve_unchecked(b: Tensor, factor: Tensor, upper: bool) -> Spec:
    require_kernel_for(b, LAPACK)
    return cholesky_solve(b, factor, upper)


@kernel("linalg_ldl_solve", devices=CPU_AND_CUDA)
def ldl_solve(factor: Tensor, pivots: Tensor, b: Tensor, hermitian: bool) -> Spec:
    require_square(factor)
    require_min_ndim(b, 2, "B", IndexError)
    sizes = _solution_sizes(factor, b.shape)
    require_up_front(factor)
    require_same_dtype(factor, b)
    require_sizes(pivots, factor.shape[:-1], "pivots")
    require_dtype(pivots, {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}, "pivots")
    if factor.device.type == "cuda" and factor.is_complex() and not is_empty(factor.shape):
        require_of_device(not hermitian, lambda: "CUDA cannot solve a complex system with hermitian=True")
    require_lapack_to_run(factor)
    return lapack_matrices(sizes, b.dtype)


@kernel("linalg_lstsq", devices=CPU_AND_CUDA, out=None)
def least_squares(a: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> tuple[Spec, ...]:
    require_matrix(a)
    require_min_ndim(b, 1, "B")
    require_same_dtype(a, b)
    require(a.ndim - b.ndim in (0, 1), lambda: f"B needs as many dims as A of {shape(a)}, or one fewer; got {shape(b)}")
    drivers = _LSTSQ_DRIVERS[a.device.type]
    chosen = drivers[0] if driver is None else driver.lower()
    require_of_device(chosen in drivers, lambda: f"driver must be one of {drivers} on {a.device.type}, got {driver!r}")
    is_vector = _is_vector(a, b)
    rhs = [*b.shape, 1] if is_vector else b.shape
    (rows, columns), width = a.shape[-2:], rhs[-1]
    require(same(rows, rhs[-2]), lambda: f"B of {shape(b)} needs as many rows as A of {shape(a)}")
    require_dtype(a, LAPACK)
    # Even where B is a matrix with a dim fewer than A, its first dims are taken for the batch.
    batch, real = broadcast(a.shape[:-2], rhs[: a.ndim - 2]), real_part(a.dtype)
    require_expandable(rhs, [*batch, rows, width], "B")
    # The solution is the top of the buffer that held B.
    height = larger(rows, columns)
    if is_vector:
        solution = Spec([*batch, columns], dense.row_major([*batch, height]), a.dtype)
    else:
        solution = Spec([*batch, columns, width], dense.column_major([*batch, height, width]), a.dtype)
    rank = nothing(torch.int64) if chosen == "gels" else new(a.shape[:-2], torch.int64)
    by_svd = chosen in ("gelsd", "gelss")
    singular_values = new([*a.shape[:-2], smaller(rows, columns)], real) if by_svd else nothing(real)
    if chosen == "gelsy" or not surely(rows > columns):
        residuals = nothing(real)
    elif by_svd:  # There are residuals only if every matrix has full rank.
        residuals = new([unbacked_size(torch.ops.aten.linalg_lstsq.default) for _ in range(len(batch) + 1)], real)
    else:
        residuals = new([*batch, width], real)
    return solution, residuals, rank, singular_values


@kernel("linalg_lstsq.out", devices=CPU_AND_CUDA)
def least_squares_out(
    a: Tensor, b: Tensor, rcond: Any, driver: str | None, *, out: Sequence[Tensor]
) -> tuple[Any, ...]:
    chosen = (driver or _LSTSQ_DRIVERS[a.device.type][0]).lower()
    written = {"gels": (0,), "gelsy": (0, 1)}.get(chosen, (0, 1, 2))
    solution, residuals, *rest = least_squares(a, b, rcond, driver)
    # The residuals are always copied in, so their layout has no say in whether the others are.
    solved, *others = into_each([out[0], *out[2:]], [solution, *rest], Out(casts=True, restrides_empty=written))
    return solved, into(out[1], residuals, Out(casts=True)), *others
