"""out= forms that stock gets wrong or lacks, although it has their functional forms right."""

from __future__ import annotations

from typing import Any

import torch

from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import COMPLEX_HALF, MODELLED
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AsStock
from fakekernels.target import CPU, CUDA, Devices, Target

kernel = Family(__name__, "native_functions.yaml", CPU | CUDA)


def _as_stock(on: Target, *args: Any) -> AsStock:
    return AsStock()


def _follow(*ops: str, out: Out = Out(), source: str | None = None, devices: Devices | None = None) -> None:
    dtypes = MODELLED | COMPLEX_HALF | {torch.float8_e4m3fn, torch.float8_e5m2}
    kernel(*ops, devices=devices, source=source, out=out, functional=False, in_place=False, dtypes=dtypes)(_as_stock)


_follow("linalg_pinv.atol_rtol_tensor", source="LinearAlgebra.cpp")
_follow("nonzero", out=Out(apart=True), source="TensorAdvancedIndexing.cpp", devices=CPU)

# Generated forms, whose C++ cannot resize to symbolic sizes.
_follow("_embedding_bag_dense_backward")
_follow("unsafe_split_with_sizes")
_follow("copy", "set", "set.source_Tensor", "lift_fresh_copy", "detach_copy", "_conj_copy", "_neg_view_copy")
_follow("select_copy.int", "slice_copy.Tensor", "view_as_complex_copy", "view_as_real_copy", "view_copy.dtype")
_follow("_unsafe_view")
_follow("_to_copy", out=Out(sets_dtype=True))


_follow("_scaled_mm", devices=CUDA, source="cuda/ScaledBlas.cpp")
