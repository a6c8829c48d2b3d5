"""Samples for the FFT and linear algebra kernels."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

import torch

from fakekernels.check.sweep.samples.base import LAPACK_DTYPES, Maker, Sample, sample, source

aten = torch.ops.aten


@source("fft.own.dims", LAPACK_DTYPES)
def fft_over_any_dims(make: Maker) -> Iterator[Sample]:
    """Up to six dims, transformed in any order: enough for cuFFT's several passes and for tied batch dims."""
    real, complex_ = make.dtype.to_real(), make.dtype.to_complex()
    for ndim, _ in itertools.product(range(1, 7), range(8)):
        sizes = [random.choice((1, 2, 3, 4, 5)) for _ in range(ndim)]
        dims = random.sample(range(ndim), random.randint(1, ndim))
        yield sample(aten._fft_c2c.default, make(*sizes, dtype=complex_, grad=True), dims, 0, True)
        for onesided in (True, False):
            yield sample(aten._fft_r2c.default, make(*sizes, dtype=real, grad=True), dims, 1, onesided)
        length = 2 * sizes[dims[-1]] - 1
        yield sample(aten._fft_c2r.default, make(*sizes, dtype=complex_, grad=True), dims, 2, length)
    yield sample(aten._fft_c2c.default, make(3, 4, dtype=complex_), [], 0, True)


@source("linalg.own.options", LAPACK_DTYPES)
def linalg_options(make: Maker) -> Iterator[Sample]:
    """Options that the public functions, or their OpInfos, never pass."""
    for batch, (rows, columns) in itertools.product(((), (2,), (2, 1)), ((4, 3), (3, 4), (3, 3), (1, 3), (3, 1))):
        matrix = make(*batch, rows, columns)
        for full, vectors in itertools.product((True, False), repeat=2):
            yield sample(aten._linalg_svd.default, matrix, full, vectors)
            pivots = torch.ones(*batch, min(rows, columns), dtype=torch.int32, device=make.device)
            yield sample(aten.lu_unpack.default, matrix, pivots, full, vectors)
        for driver, rhs in itertools.product((None, "gels", "gelsy", "gelsd", "gelss"), ((rows,), (rows, 2))):
            if make.device == "cpu" or driver in (None, "gels"):
                yield sample(aten.linalg_lstsq.default, matrix, make(*batch, *rhs), driver=driver)
        yield sample(aten.geqrf.default, matrix)
        yield sample(aten.linalg_qr.default, matrix, "r")


@source("linalg.own.solves", LAPACK_DTYPES)
def linalg_solves(make: Maker) -> Iterator[Sample]:
    for batch, rhs_batch in (((), ()), ((2,), (2,)), ((2, 1), (3,)), ((), (2,))):
        matrix = make(*batch, 3, 3) + 3 * torch.eye(3, device=make.device)
        lu, pivots = torch.linalg.lu_factor(matrix)
        yield sample(aten._linalg_eigh.default, matrix, "U", False)
        yield sample(aten._linalg_eigvals.default, matrix)
        yield sample(aten.linalg_eig.default, matrix)
        yield sample(aten.linalg_eigvals.out, matrix, out=make(0, dtype=make.dtype.to_complex()))
        yield sample(aten.cholesky_inverse.default, matrix, True)
        yield sample(aten.cholesky_solve.default, make(*rhs_batch, 3, 2), matrix, True)
        yield sample(aten._cholesky_solve_helper.default, make(*batch, 3, 2), matrix, False)
        yield sample(aten.triangular_solve.default, make(*rhs_batch, 3, 2), matrix)
        reflectors = make(*batch, 4, 3), make(*batch, 3)
        for left, flag, width in itertools.product((True, False), (True, False), (1, 2)):
            rhs = make(*rhs_batch, *((3, width) if left else (width, 3)))
            yield sample(aten._linalg_solve_ex.default, matrix, rhs, left=left)
            yield sample(aten.linalg_lu_solve.default, lu, pivots, rhs, left=left, adjoint=flag)
            for coefficients in (matrix, matrix.mH):
                yield sample(aten.linalg_solve_triangular.default, coefficients, rhs, upper=flag, left=left)
            yield sample(
                aten.ormqr.default, *reflectors, make(*batch, *((4, width) if left else (width, 4))), left, flag
            )
