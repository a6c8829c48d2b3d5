"""out= forms that stock gets wrong or lacks, although it has their functional forms right."""

from __future__ import annotations

from typing import Any

from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import COMPLEX_HALF, MODELLED
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AsStock
from fakekernels.target import Target

kernel = Family(__name__, "native_functions.yaml")


def _as_stock(on: Target, *args: Any) -> AsStock:
    return AsStock()


def _follow(*ops: str, out: Out = Out(), source: str | None = None) -> None:
    kernel(*ops, source=source, out=out, functional=False, in_place=False, dtypes=MODELLED | COMPLEX_HALF)(_as_stock)


_follow("argmax", "argmin", source="ReduceOps.cpp")
_follow("linalg_pinv.atol_rtol_tensor", source="LinearAlgebra.cpp")
_follow("nonzero", out=Out(apart=True), source="TensorAdvancedIndexing.cpp")

# Generated forms, whose C++ cannot resize to symbolic sizes.
_follow("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
_follow("_embedding_bag_dense_backward", "embedding_renorm", "_cdist_forward", "_pdist_forward", "_pdist_backward")
_follow("_segment_reduce_backward", "unsafe_split_with_sizes")
_follow("_amp_foreach_non_finite_check_and_unscale")
_follow("copy", "set", "set.source_Tensor", "lift_fresh_copy", "detach_copy", "_conj_copy", "_neg_view_copy")
_follow("select_copy.int", "slice_copy.Tensor", "view_as_complex_copy", "view_as_real_copy", "view_copy.dtype")
_follow("_unsafe_view")
_follow("_to_copy", out=Out(sets_dtype=True))
