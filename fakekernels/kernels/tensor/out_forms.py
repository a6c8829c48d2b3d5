"""out= forms that stock gets wrong or lacks, although it has their functional forms right."""

from __future__ import annotations

from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import COMPLEX_HALF, MODELLED
from fakekernels.rules.forms import Out
from fakekernels.rules.results import AS_FUNCTIONAL


def _follow(names: str, policy: Out = Out()) -> None:
    define = kernel(*names.split(), out=policy, functional=False, in_place=False, dtypes=MODELLED | COMPLEX_HALF)
    define(lambda *args: AS_FUNCTIONAL)


_follow("_adaptive_avg_pool3d_backward _embedding_bag_dense_backward")
_follow("nonzero", Out(apart=True))

# Generated forms, whose C++ cannot resize to symbolic sizes.
_follow("_adaptive_avg_pool2d_backward _cdist_forward _pdist_forward _pdist_backward embedding_renorm")
_follow("_segment_reduce_backward mkldnn_rnn_layer unsafe_split_with_sizes")
_follow("_amp_foreach_non_finite_check_and_unscale")
_follow("copy set set.source_Tensor lift_fresh_copy detach_copy _conj_copy _neg_view_copy select_copy.int")
_follow("slice_copy.Tensor view_as_complex_copy view_as_real_copy view_copy.dtype _unsafe_view")
_follow("_to_copy", Out(sets_dtype=True))
_follow("argmax argmin linalg_pinv.atol_rtol_tensor")
