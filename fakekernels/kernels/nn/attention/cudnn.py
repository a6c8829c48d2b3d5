"""cuDNN attention, whose seeds stay stock's, and what CUDA's other attention kernels share with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import Int, equals, has_elements, hint, is_empty, is_unbacked, swapped
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import HALVES
from fakekernels.rules.results import AfterStock, Maybe, Spec, like, spec_of
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "transformers/cuda/attention.cu, attention_backward.cu", CUDA)


def steps_first(x: Tensor | Spec) -> Spec:
    """Heads and steps change places, either way."""
    x = spec_of(x)
    return Spec(swapped(x.sizes, 1, 2), swapped(x.strides, 1, 2), x.dtype)


def like_by_steps(x: Tensor | Spec) -> Spec:
    return steps_first(like(steps_first(x)))


def require_heads(query: Tensor, key: Tensor, value: Tensor) -> None:
    for name, each in (("query", query), ("key", key), ("value", value)):
        require_ndim(each, [4], name)


def require_packed(*operands: Tensor) -> None:
    is_packed = all(hint(each.stride(-1)) == 1 for each in operands)
    require_of_device(is_packed, lambda: "the last dim of each operand must have stride 1")


def require_aligned(on: Target, *operands: Tensor) -> None:
    """Each row begins at a multiple of 16 bytes."""
    for x in operands if on.release >= versions.ATTENTION_CHECKS_ALIGNMENT else ():
        steps = [step for size, step in zip(x.shape[:-1], x.stride(), strict=False) if hint(size) > 1]
        for step in () if is_empty(x.shape) else (x.storage_offset(), *steps):
            require_of_device(step * x.itemsize % 16 == 0, lambda: "each row must begin at a multiple of 16 bytes")


def _require_cudnn_operands(on: Target, *operands: Tensor) -> None:
    if on.release >= versions.ATTENTION_CHECKS_ALIGNMENT:
        require_dtype(operands[0], HALVES, "query")
        require_same_dtype(*operands[:3])
        require_packed(*operands)
        require_aligned(on, *operands)


@kernel("_scaled_dot_product_cudnn_attention", source="cudnn/MHA.cpp")
def scaled_dot_product_cudnn_attention(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Maybe,
    compute_log_sumexp: bool,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None,
) -> AfterStock:
    require_heads(query, key, value)
    if is_empty([*query.shape, *key.shape, *value.shape]):
        return AfterStock(lambda stock: (None, None, *stock[2:]))
    if not is_unbacked(is_filled := has_elements([*query.shape, *key.shape, *value.shape])):
        require(is_filled, lambda: "a trace cannot serve empty operands, for which the kernel has no output")
    _require_cudnn_operands(on, query, key, value)

    def correct(stock: Sequence[Any]) -> tuple[Any, ...]:
        output = like(query) if equals(query.shape[3], value.shape[3]) else stock[0]
        return output, stock[1] if compute_log_sumexp else None, *stock[2:]

    return AfterStock(correct)


@kernel("_scaled_dot_product_cudnn_attention_backward", source="cudnn/MHA.cpp")
def scaled_dot_product_cudnn_attention_backward(
    on: Target,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    philox_seed: Tensor,
    philox_offset: Tensor,
    attn_bias: Maybe,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Int,
    max_k: Int,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> tuple[Spec, ...]:
    require_heads(query, key, value)
    if not is_empty([*query.shape, *key.shape, *value.shape]):
        with unchecked(query.dtype not in HALVES or len({query.dtype, key.dtype, value.dtype}) > 1):
            _require_cudnn_operands(on, query, key, value, out)
        with unchecked():
            require_sizes(grad_out, out.shape, "grad_out")
    return tuple(map(like, (query, key, value)))
