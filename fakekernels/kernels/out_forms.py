"""out= forms that stock gets wrong or lacks, although it has their functional forms right."""

from __future__ import annotations

from fakekernels.kernels.define import kernel
from fakekernels.kernels.forms import Out
from fakekernels.kernels.spec import AS_FUNCTIONAL


def _follow(names: str, policy: Out = Out()) -> None:
    kernel(*names.split(), out=policy, functional=False, in_place=False)(lambda *args: AS_FUNCTIONAL)


_follow("_adaptive_avg_pool3d_backward _embedding_bag_dense_backward embedding_dense_backward _unique2")
_follow("bucketize.Scalar")
_follow("masked_select", Out(apart=True))
_follow("nonzero", Out(apart=True))
