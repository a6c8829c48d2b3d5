"""Matrix products on CUDA that can give float32 from halves."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.linalg.matrix import matrix_product
from fakekernels.layouts.symbolic import hint, hints
from fakekernels.rules.checks import require_dtype, require_expandable, require_same_dtype, require_sizes
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import Scalar, accumulator
from fakekernels.rules.forms import into
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import Defer, Resized, Spec
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "cuda/Blas.cpp", CUDA)


def _widened(result: Spec, dtype: torch.dtype, addend: Tensor | None = None) -> Spec:
    require_dtype(dtype, {result.dtype, accumulator(result.dtype)}, "out_dtype")
    if addend is not None:
        require_dtype(addend, {result.dtype, dtype}, "the addend")
        require_expandable(addend.shape, result.sizes, "the addend")
    return result._replace(dtype=dtype)


@kernel("mm.dtype", out=None)
def mm(on: Target, self: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> Spec:
    return _widened(matrix_product(on, self, mat2), out_dtype)


@kernel("mm.dtype_out")
def mm_out(
    on: Target, self: Tensor, mat2: Tensor, out_dtype: torch.dtype, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    """It never resizes."""
    result = mm(on, self, mat2, out_dtype)
    require_sizes(out[0], result.sizes, "out")
    return into(out[0], result)


@kernel("bmm.dtype", out=None)
def bmm(on: Target, self: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> Spec:
    return _widened(matrix_product(on, self, mat2, 3), out_dtype)


@kernel("addmm.dtype", out=None)
def addmm(
    on: Target, self: Tensor, mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, beta: Scalar, alpha: Scalar
) -> Spec:
    return _widened(matrix_product(on, mat1, mat2), out_dtype, self)


@kernel("addmm.dtype_out")
def addmm_out(
    on: Target,
    self: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype,
    beta: Scalar,
    alpha: Scalar,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized | Defer:
    written = into(out[0], addmm(on, self, mat1, mat2, out_dtype, beta, alpha))
    if written is out[0] and self.ndim == 1 and hints(out[0].stride()) == [1, 1] and hint(out[0].shape[1]) > 1:
        return Defer("cuBLASLt may refuse a row whose stride is less than its length")
    return written


@kernel("baddbmm.dtype", out=None)
def baddbmm(
    on: Target, self: Tensor, batch1: Tensor, batch2: Tensor, out_dtype: torch.dtype, beta: Scalar, alpha: Scalar
) -> Spec:
    return _widened(matrix_product(on, batch1, batch2, 3), out_dtype, self)


@kernel("bmm.dtype_out", not_compiled=UNTRIED_ON_A_GPU)
def bmm_out(on: Target, self: Tensor, mat2: Tensor, out_dtype: torch.dtype, *, out: Sequence[Tensor]) -> Tensor:
    """It neither checks nor changes the sizes of `out`."""
    require_same_dtype(bmm(on, self, mat2, out_dtype), out[0])
    return out[0]


@kernel("baddbmm.dtype_out", not_compiled=UNTRIED_ON_A_GPU)
def baddbmm_out(
    on: Target,
    self: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: torch.dtype,
    beta: Scalar,
    alpha: Scalar,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    """It never resizes."""
    result = baddbmm(on, self, batch1, batch2, out_dtype, beta, alpha)
    require_sizes(out[0], result.sizes, "out")
    return into(out[0], result)
