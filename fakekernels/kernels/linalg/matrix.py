"""What the linear algebra rules share. Mirrors LinearAlgebraUtils.h."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, Ints, all_same, at_least_one, hints, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_same_dtype,
    shape,
)
from fakekernels.rules.dtypes import INEXACT, LAPACK, NUMBERS, DTypes
from fakekernels.rules.forms import into
from fakekernels.rules.results import Resized, Spec, new
from fakekernels.target import Target


def require_matrix(x: Tensor, name: str = "A") -> None:
    require_min_ndim(x, 2, name)


def require_square(x: Tensor, name: str = "A") -> None:
    require_matrix(x, name)
    require(same(x.shape[-1], x.shape[-2]), lambda: f"{name} needs square matrices, got {shape(x)}")


def require_up_front(on: Target, x: Tensor, allowed: DTypes = INEXACT) -> None:
    """A check of the dtype before the kernel, which refuses empty inputs too."""
    is_named = on.release >= versions.LINALG_NAMES_DTYPE_ERRORS
    require_dtype(x, allowed, error=NotImplementedError if is_named else RuntimeError)


def require_lapack_to_run(on: Target, x: Tensor, *others: Tensor, inexact_up_front: bool = False) -> None:
    """The refusal of the kernel itself, which is not started when there is nothing to compute."""
    if inexact_up_front:
        require_up_front(on, x)
    if x.dtype not in LAPACK and not any(is_empty(each.shape) for each in (x, *others)):
        require_kernel_for(x, LAPACK)


def lapack_matrices(sizes: Ints, dtype: torch.dtype) -> Spec:
    """Column-major, as structured kernels ask for it: the batch strides are those of the row-major layout."""
    return Spec(sizes, [*dense.row_major(sizes)[:-2], 1, at_least_one(sizes[-2])], dtype)


def into_adjoint(target: Tensor, result: Spec) -> Tensor | Resized:
    """A tensor that already lies as the kernel wants it is written to directly, and so gains the conjugate bit."""
    written = into(target, result)
    if written is target and result.conj and hints(target.stride()) == hints(result.strides):
        return Resized(target, result)
    return written


def status(batch: Ints) -> Spec:
    return new(batch, torch.int32)


def product_sizes(one: Tensor, other: Tensor, ndim: int = 2) -> list[Int]:
    require_ndim(one, [ndim], "the first matrix")
    require_ndim(other, [ndim], "the second matrix")
    fits = all_same([*one.shape[:-2], one.shape[-1]], other.shape[:-1])
    require(fits, lambda: f"matrices of {shape(one)} and {shape(other)} cannot be multiplied")
    return [*one.shape[:-1], other.shape[-1]]


def multipliable(on: Target) -> DTypes:
    return on.either(cpu=NUMBERS, cuda=INEXACT)


def matrix_product(on: Target, one: Tensor, other: Tensor, ndim: int = 2) -> Spec:
    sizes = product_sizes(one, other, ndim)
    require_same_dtype(one, other)
    if one.dtype not in multipliable(on) and not is_empty([*one.shape, *other.shape]):
        require_kernel_for(one, multipliable(on))
    return new(sizes, one.dtype)
