"""Products of quantised or grouped matrices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import matrix_product, product_sizes
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Bool
from fakekernels.layouts.symbolic import at_least_one, hint, same
from fakekernels.rules.checks import require, require_dtype, require_ndim, require_same_dtype, require_sizes
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import HALVES
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Defer, Spec, Through, is_contiguous, new
from fakekernels.target import Target

kernel = Family(__name__, "LinearAlgebra.cpp, Blas.cpp")

_ROW_ALIGNMENT = 16  # Bytes.


@kernel("_int_mm.out")
def int_mm_out(on: Target, self: Tensor, mat2: Tensor, *, out: Sequence[Tensor]) -> Through:
    require_sizes(out[0], product_sizes(self, mat2), "out")
    return Through(
        "aten._int_mm.default", (self, mat2), lambda result: into(out[0], result, Out(must_be_contiguous=True))
    )


def _is_aligned(x: Tensor) -> Bool:
    """Row-major or column-major, with each line starting on a boundary."""
    (rows, columns), (down, across) = x.shape[-2:], x.stride()[-2:]
    is_column_major = hint(down) == 1 and hint(across) >= max(hint(rows), 1)
    length, line, step = (rows, across, down) if is_column_major else (columns, down, across)
    return same(step, 1) & (line >= at_least_one(length)) & (line % (_ROW_ALIGNMENT // x.itemsize) == 0)


@kernel("_grouped_mm", out=Out(contiguous=True))
def grouped_mm(
    on: Target, self: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, out_dtype: torch.dtype | None
) -> Spec | Defer:
    if self.ndim != 3 or mat2.ndim != 3 or offs is not None or bias is not None or out_dtype not in (None, self.dtype):
        return Defer("only a plain product of two batches is modelled")
    require_dtype(self, HALVES | {torch.float32})
    require(_is_aligned(self) & _is_aligned(mat2), lambda: f"rows or columns must be {_ROW_ALIGNMENT}-byte aligned")
    batch, rows, columns = matrix_product(self, mat2, 3).sizes
    alignment = _ROW_ALIGNMENT // self.itemsize
    line = (columns + alignment - 1) // alignment * alignment
    if on.release >= versions.GROUPED_PRODUCT_STEPS_OVER_EMPTY_DIMS:
        return Spec([batch, rows, columns], dense.row_major([batch, rows, line]), self.dtype)
    return Spec([batch, rows, columns], [rows * line, line, 1], self.dtype)


@kernel("_weight_int8pack_mm")
def weight_int8pack_mm(on: Target, self: Tensor, mat2: Tensor, scales: Tensor) -> Spec:
    require_ndim(self, [2])
    require_ndim(mat2, [2], "the weight")
    require(
        hint(self.stride(1)) == 1 and is_contiguous(mat2), lambda: "the input's rows and the weight must be contiguous"
    )
    require_sizes(mat2, [mat2.shape[0], self.shape[1]], "the weight")
    require_sizes(scales, mat2.shape[:1], "scales")
    require_dtype(self, HALVES | {torch.float32})
    require_dtype(mat2, {torch.int8}, "the weight")
    require_same_dtype(self, scales)
    return new([self.shape[0], mat2.shape[0]], self.dtype)


@kernel("_weight_int4pack_mm_for_cpu")
def weight_int4pack_mm_for_cpu(
    on: Target, self: Tensor, mat2: Tensor, qGroupSize: int, qScaleAndZeros: Tensor
) -> Defer:
    require(is_contiguous(self) and is_contiguous(mat2), lambda: "the input and the weight must be contiguous")
    return Defer("only the check of contiguity is modelled")
