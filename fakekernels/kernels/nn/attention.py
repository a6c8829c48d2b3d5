"""Fused attention and encoder layers. Mirrors transformers/attention.cpp and transformer.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.nn.batch_norm import parameter_dtype
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, any_unbacked, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.results import STOCK, Spec, contiguous_like, like, new


def _require_heads(query: Tensor, key: Tensor, value: Tensor, dropout: float, mask: Tensor | None) -> None:
    require_dtype(query, FLOATS, "query")
    require_same_dtype(query, key, value)
    for name, each in (("query", query), ("key", key), ("value", value)):
        require_ndim(each, [4], name)
        require(same(each.shape[3], query.shape[3]), lambda: "query, key and value need the same head size")
    require(dropout == 0, lambda: f"dropout is not supported on CPU, got {dropout}")
    if mask is not None:
        require_dtype(mask, {query.dtype, torch.float32}, "attn_mask")
        require_ndim(mask, (2, 4), "attn_mask")
        require_expandable(mask.shape[-2:], [query.shape[2], value.shape[2]], "attn_mask")


@kernel("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, causal: bool, mask: Tensor | None, scale: float | None
) -> tuple[Spec, Spec]:
    _require_heads(query, key, value, dropout, mask)
    batch, heads, length, _ = query.shape
    return like(query), _heads_inside_steps([batch, heads, length], accumulator(query.dtype))


def _heads_inside_steps(sizes: Ints, dtype: torch.dtype) -> Spec:
    return Spec(sizes, dense.in_order(sizes, (0, 2, 1, 3)[: len(sizes)]), dtype)


@kernel("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *args: Any) -> tuple[Spec, ...]:
    output, sums, _, _, mask, _ = args
    _require_heads(query, key, value, 0.0, mask)
    require_same_dtype(query, grad, output)
    require_dtype(sums, {accumulator(query.dtype)}, "logsumexp")
    require_sizes(grad, query.shape, "grad_out")
    require_sizes(output, query.shape, "out")
    require_sizes(sums, query.shape[:3], "logsumexp")
    return tuple(_heads_inside_steps(each.shape, query.dtype) for each in (query, key, value))


def _require_projections(x: Tensor, width: int, heads: int, packed: Tensor, packed_bias: Tensor) -> None:
    require_ndim(x, [3])
    require(same(x.shape[2], width), lambda: f"embed_dim {width} does not fit {shape(x)}")
    require(heads > 0 and width % heads == 0, lambda: f"embed_dim {width} cannot be split among {heads} heads")
    require_sizes(packed, [3 * width, width], "qkv_weight")
    require_sizes(packed_bias, [3 * width], "qkv_bias")
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, packed, packed_bias)


@kernel("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    packed: Tensor,
    packed_bias: Tensor,
    projection: Tensor,
    projection_bias: Tensor,
    mask: Tensor | None,
    with_weights: bool,
    averaged: bool,
    mask_type: int | None,
) -> Any:
    _require_projections(query, width, heads, packed, packed_bias)
    require_same_dtype(query, key, value, projection, projection_bias)
    for name, each in (("key", key), ("value", value)):
        require_sizes(each, query.shape, name)
    require_ndim(projection, [2], "proj_weight")
    require(same(projection.shape[1], width), lambda: f"proj_weight of {shape(projection)} does not fit {width}")
    require_expandable(projection_bias.shape, projection.shape[:1], "proj_bias")
    if any_unbacked(*query.shape):  # Without elements there are no weights.
        return STOCK
    if is_empty(query.shape):
        return like(query), None
    batch, length, _ = query.shape
    weights = new([batch, *([] if averaged else [heads]), length, length], query.dtype) if with_weights else None
    return new([batch, length, projection.shape[0]], query.dtype), weights


@kernel("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, width: int, heads: int, packed: Tensor, packed_bias: Tensor, *args: Any) -> Spec:
    if is_empty(x.shape):
        return like(x)
    _require_projections(x, width, heads, packed, packed_bias)
    projection, projection_bias, _, _, _, *norms, widening, widening_bias, narrowing, narrowing_bias, _, _ = args
    for each in norms:
        require_sizes(each, [width], "a layer norm's parameter")
    require_ndim(widening, [2], "ffn_weight_1")
    hidden = widening.shape[0]
    layers = (projection, projection_bias, width, width), (widening, widening_bias, hidden, width)
    for weight, bias, outputs, inputs in (*layers, (narrowing, narrowing_bias, width, hidden)):
        require_sizes(weight, [outputs, inputs], "a weight")
        require_expandable(bias.shape, [outputs], "a bias")
        require_same_dtype(x, weight, bias)
    parameter_dtype(x, *norms)
    return contiguous_like(x)


@kernel("_transform_bias_rescale_qkv")
def split_heads(packed: Tensor, bias: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Query, key and value share one buffer."""
    require_ndim(packed, [3])
    require_kernel_for(packed, FLOATS)
    batch, length, width = packed.shape
    require(heads > 0 and width % (3 * heads) == 0, lambda: f"{shape(packed)} cannot be split among {heads} heads")
    return packed.new_empty(3, batch, heads, length, width // (3 * heads)).unbind()
