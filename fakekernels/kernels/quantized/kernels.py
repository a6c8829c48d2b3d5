"""The kernels in C++ that Inductor calls for a quantised model on the CPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.checks import require_length
from fakekernels.rules.define import Family
from fakekernels.rules.results import AfterStock, Defer, Spec, formatted, is_contiguous, made_contiguous, new
from fakekernels.target import Target

kernel = Family(__name__, "quantized/cpu/Pooling.cpp, qlinear.cpp")


@kernel("quantized::max_pool2d")
def max_pool2d(
    on: Target, qx: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> AfterStock:
    require_length(kernel_size, [2], "kernel_size")

    def correct(stock: Tensor) -> Spec:
        pooled = formatted(stock.shape, qx.dtype, torch.channels_last)
        return pooled if is_contiguous(qx, torch.channels_last) else made_contiguous(pooled)

    return AfterStock(correct)


@kernel("onednn::qlinear_pointwise.default", "onednn::qlinear_pointwise.tensor", takes_sparse=True)
def qlinear_pointwise(
    on: Target,
    qx: Tensor,
    x_scale: Any,
    x_zero_point: Any,
    qw: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    bias: Tensor | None,
    output_scale: float,
    output_zero_point: int,
    output_dtype: torch.dtype | None,
    post_op_name: str,
    post_op_args: Any,
    post_op_algorithm: str,
) -> Spec | Defer:
    """The packed weight is transposed. Stock's fake refuses a call that names no dtype."""
    if qw.ndim != 2 or not qx.ndim:
        return Defer("no matrices")
    return new([*qx.shape[:-1], qw.shape[1]], output_dtype or qx.dtype)
