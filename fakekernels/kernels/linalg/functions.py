"""Inverses, determinants and other functions of one square matrix."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.kernels.linalg.matrix import (
    lapack_matrices,
    require_lapack_to_run,
    require_matrix,
    require_square,
    require_up_front,
    status,
)
from fakekernels.layouts import iterator
from fakekernels.layouts.symbolic import any_unbacked, equals, is_empty, product, swapped
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import require, shape
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import LAPACK, real_part
from fakekernels.rules.elementwise import promoted
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AsStock, Maybe, Spec, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "BatchLinearAlgebra.cpp, LinearAlgebra.cpp", CPU | CUDA)


@kernel("linalg_inv_ex", out=Out("inverse"))
def linalg_inv_ex(on: Target, A: Tensor, check_errors: bool) -> tuple[Spec, ...]:
    require_square(A)
    require_up_front(on, A, LAPACK)
    return lapack_matrices(A.shape, A.dtype), status(A.shape[:-2])


@kernel("_linalg_det", out=Out("result"))
def linalg_det(on: Target, A: Tensor) -> tuple[Spec, ...]:
    require_square(A)
    require_lapack_to_run(on, A, inexact_up_front=True)
    return new(A.shape[:-2], A.dtype), lapack_matrices(A.shape, A.dtype), new(A.shape[:-1], torch.int32)


@kernel("_linalg_slogdet", out=Out("sign"))
def linalg_slogdet(on: Target, A: Tensor) -> tuple[Spec, ...]:
    require_up_front(on, A, LAPACK)
    sign, *factors = linalg_det(on, A)
    return sign, sign._replace(dtype=real_part(A.dtype)), *factors


@kernel("linalg_pinv.atol_rtol_tensor", out=None)
def linalg_pinv(on: Target, self: Tensor, atol: Maybe, rtol: Maybe, hermitian: bool) -> Spec | AsStock:
    """Stock is right, but asks whether there are elements. A tolerance with dims may broadcast the batch."""
    if not any_unbacked(*self.shape) or any(each is not None and each.ndim for each in (atol, rtol)):
        return AsStock()
    (require_square if hermitian else require_matrix)(self)
    require_up_front(on, self, LAPACK)
    return new(swapped(self.shape, -1, -2), self.dtype)


@kernel("linalg_matrix_exp", out=Out(contiguous=True))
def linalg_matrix_exp(on: Target, self: Tensor) -> Spec:
    require_square(self)
    require_up_front(on, self)
    if equals(self.shape[-1], 0):
        return like(self)
    if equals(self.shape[-1], 1):
        return Spec(self.shape, iterator.elementwise(self.shape, [(self.shape, self.stride())]), self.dtype)
    if self.ndim > 3 and not any_unbacked(*self.shape, *self.stride()):
        is_flat = view_strides(self.shape, self.stride(), [product(self.shape[:-2]), *self.shape[-2:]]) is not None
        require(
            is_flat, lambda: f"the batch dims must be viewable as one, got {shape(self)} and strides {self.stride()}"
        )
    return new(self.shape, self.dtype)


@kernel("linalg_matrix_sqrth")
def linalg_matrix_sqrth(on: Target, self: Tensor) -> Spec | AsStock:
    require_square(self)
    require_up_front(on, self, LAPACK)
    if equals(self.shape[-1], 0):
        return like(self)
    if is_empty(self.shape):  # It ends in a halving.
        return promoted(on, new(self.shape, self.dtype), 0.5)
    return AsStock()


@kernel("linalg_polar", out=None)
def linalg_polar(on: Target, A: Tensor) -> AsStock:
    require_lapack_to_run(on, A, inexact_up_front=True)
    return AsStock()
