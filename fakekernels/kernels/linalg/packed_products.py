"""Products of quantised or grouped matrices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import product_sizes
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Bool
from fakekernels.layouts.symbolic import Ints, at_least_one, hint, hints, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import HALVES
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Defer, Spec, Through, is_contiguous, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "LinearAlgebra.cpp, Blas.cpp", CPU | CUDA)

_ROW_ALIGNMENT = 16  # Bytes.


@kernel("_int_mm", devices=CUDA, source="cuda/Blas.cpp", out=None)
def int_mm(on: Target, self: Tensor, mat2: Tensor) -> Spec:
    rows, _ = sizes = product_sizes(self, mat2)
    for each in (self, mat2):
        require_dtype(each, {torch.int8})
    require_of_device(rows > 16, lambda: f"needs more than 16 rows, got {shape(self)}")
    for size in mat2.shape:
        require_of_device((size > 0) & (size % 8 == 0), lambda: f"mat2 needs multiples of 8, got {shape(mat2)}")
    return new(sizes, torch.int32)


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


def _grouped_sizes(one: Tensor, other: Tensor, offsets: Tensor | None) -> Ints:
    """A factor without a batch dim is cut into groups at the offsets."""
    require((offsets is None) == (one.ndim == other.ndim == 3), lambda: "needs offs exactly if a factor has 2 dims")
    if offsets is None:
        return product_sizes(one, other, 3)
    require_ndim(offsets, [1], "offs")
    require_dtype(offsets, {torch.int32}, "offs")
    if one.ndim == other.ndim:
        return [offsets.shape[0], one.shape[0], other.shape[1]]
    require(same(one.shape[-1], other.shape[-2]), lambda: f"{shape(one)} and {shape(other)} cannot be multiplied")
    require_sizes(offsets, (one if one.ndim == 3 else other).shape[:1], "offs")
    return [one.shape[-2], other.shape[-1]]


@kernel("_grouped_mm", out=Out(contiguous=True))
def grouped_mm(
    on: Target, self: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, out_dtype: torch.dtype | None
) -> Spec | Defer:
    if bias is not None or out_dtype not in (None, self.dtype):
        return Defer("a bias or another dtype is not modelled")
    for each in (self, mat2):
        require_dtype(each, HALVES | {torch.float32})
        require_ndim(each, (2, 3), "a factor")
        require(_is_aligned(each), lambda: f"rows or columns must be {_ROW_ALIGNMENT}-byte aligned")
        is_placed = not on.is_cuda or hint(each.storage_offset()) * each.itemsize % _ROW_ALIGNMENT == 0
        if on.is_cuda and each.ndim == 3 and on.release >= versions.GROUPED_PRODUCT_CHECKS_STRIDES:
            is_placed &= hint(each.shape[0]) < 2 or hint(each.stride(0)) * each.itemsize % _ROW_ALIGNMENT == 0
        require_of_device(is_placed, lambda: f"the data must be {_ROW_ALIGNMENT}-byte aligned")
    if offs is not None and on.release >= versions.GROUPED_PRODUCT_CHECKS_STRIDES:
        require_of_device(hints(offs.stride()) == [1], lambda: f"offs needs stride 1, got {offs.stride()}")
    *batch, rows, columns = sizes = _grouped_sizes(self, mat2, offs)
    if offs is None or not is_empty(offs.shape):
        require_same_dtype(self, mat2)
    groups = self.shape[:1] if offs is None else offs.shape
    if on.is_cuda and self.dtype == mat2.dtype == torch.bfloat16 and is_empty(groups):
        major, _ = on.capability or (0, 0)
        require_of_device(major not in (9, 10), lambda: "the kernel for this GPU needs at least one group")
    alignment = _ROW_ALIGNMENT // self.itemsize
    line = (columns + alignment - 1) // alignment * alignment
    if on.release >= versions.GROUPED_PRODUCT_STEPS_OVER_EMPTY_DIMS:
        return Spec(sizes, dense.row_major([*batch, rows, line]), self.dtype)
    return Spec(sizes, [rows * line, line, 1][-len(sizes) :], self.dtype)


@kernel("_weight_int8pack_mm", devices=CPU)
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


@kernel("_weight_int4pack_mm_for_cpu", devices=CPU)
def weight_int4pack_mm_for_cpu(
    on: Target, self: Tensor, mat2: Tensor, qGroupSize: int, qScaleAndZeros: Tensor
) -> Defer:
    require(is_contiguous(self) and is_contiguous(mat2), lambda: "the input and the weight must be contiguous")
    return Defer("only the check of contiguity is modelled")
