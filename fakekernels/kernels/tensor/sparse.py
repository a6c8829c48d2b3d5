"""Sparse and quantized results. Stock's sparse fakes claim to store no entry, and a trace would keep that 0."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import is_identical, with_size
from fakekernels.rules.checks import require
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import MODELLED
from fakekernels.rules.results import AfterStock, Defer, Sparse, Spec, entry_count, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorConversions.cpp, sparse/SparseTensor.cpp, sparse/SparseCsrTensor.cpp", CPU | CUDA)
_SPARSE = "Dynamo and Inductor take no sparse tensor."

_BLOCKS = (torch.sparse_bsr, torch.sparse_bsc)
_QUANTIZABLE = MODELLED | {torch.qint8, torch.quint8, torch.qint32}


@kernel("_to_sparse.sparse_dim", out=None, not_compiled=_SPARSE)
def to_sparse_sparse_dim(on: Target, self: Tensor, sparse_dim: int) -> Sparse:
    is_valid = min(self.ndim, 1) <= sparse_dim <= self.ndim
    require(is_valid, lambda: f"sparse_dim must lie in [{min(self.ndim, 1)}, {self.ndim}], got {sparse_dim}")
    return Sparse(self.shape, self.dtype, sparse_dim)


@kernel("_to_sparse", out=None, not_compiled=_SPARSE)
def to_sparse(
    on: Target, self: Tensor, layout: torch.layout | None, blocksize: Sequence[int] | None, dense_dim: int | None
) -> Sparse | Defer:
    if layout is not None or blocksize is not None or dense_dim is not None:
        return Defer("only the default layout without dense dims is modelled")
    return to_sparse_sparse_dim(on, self, self.ndim)


def _counted(op: str, x: Tensor, dim: int) -> AfterStock:
    """Stock's answer, with a symbol for the entries along `dim`, unless it knows of some."""

    def correct(stock: Tensor) -> Tensor | Spec:
        if not is_identical(stock.shape[dim], 0) or any(is_identical(size, 0) for size in x.shape):
            return stock
        count = entry_count(f"aten.{op}.default", x)
        return stock if count is None else new(with_size(stock.shape, dim % stock.ndim, count), stock.dtype)

    return AfterStock(correct)


@kernel("values", "_values", takes_sparse=True, out=None, cacheable=False)
def values(on: Target, self: Tensor) -> AfterStock | Defer:
    if self.layout is torch.strided:
        return Defer("a dense tensor has none")
    if self.layout is torch.sparse_coo:
        return _counted("values", self, 0)
    return _counted("values", self, -1 - self.dense_dim() - 2 * (self.layout in _BLOCKS))


@kernel("indices", "_indices", "col_indices", "row_indices", takes_sparse=True, out=None, cacheable=False)
def indices(on: Target, self: Tensor) -> AfterStock:
    return _counted("indices", self, -1)


@kernel(
    "quantize_per_tensor", "quantize_per_tensor.tensor_qparams", out=None, dtypes=_QUANTIZABLE, source="QTensor.cpp"
)
def quantize_per_tensor(
    on: Target, self: Tensor, scale: float | Tensor, zero_point: int | Tensor, dtype: torch.dtype
) -> Spec:
    """No fake tensor can be quantized, so the dtype stays the input's, as on stock."""
    return suggested_like(self)
