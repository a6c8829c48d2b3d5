"""Fused attention and encoder layers."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.kernels.nn.norms.batch_norm import parameter_dtype
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, any_unbacked, is_empty, is_identical, same
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_launchable,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, accumulator
from fakekernels.rules.results import Defer, Spec, Through, View, contiguous_like, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "transformers/attention.cpp", CPU | CUDA)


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


@kernel("_scaled_dot_product_flash_attention_for_cpu", devices=CPU)
def scaled_dot_product_flash_attention_for_cpu(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Spec, Spec]:
    _require_heads(query, key, value, dropout_p, attn_mask)
    batch, heads, length, _ = query.shape
    return like(query), _heads_inside_steps([batch, heads, length], accumulator(query.dtype))


def _heads_inside_steps(sizes: Ints, dtype: torch.dtype) -> Spec:
    return Spec(sizes, dense.in_order(sizes, (0, 2, 1, 3)[: len(sizes)]), dtype)


@kernel("_scaled_dot_product_flash_attention_for_cpu_backward", devices=CPU)
def scaled_dot_product_flash_attention_for_cpu_backward(
    on: Target,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Spec, ...]:
    _require_heads(query, key, value, 0.0, attn_mask)
    require_same_dtype(query, grad_out, out)
    require_dtype(logsumexp, {accumulator(query.dtype)}, "logsumexp")
    with unchecked():
        require_sizes(grad_out, query.shape, "grad_out")
        require_sizes(out, query.shape, "out")
        require_sizes(logsumexp, query.shape[:3], "logsumexp")
    return tuple(_heads_inside_steps(each.shape, query.dtype) for each in (query, key, value))


def _require_projections(x: Tensor, width: int, heads: int, packed: Tensor, packed_bias: Tensor) -> None:
    require_ndim(x, [3])
    require(same(x.shape[2], width), lambda: f"embed_dim {width} does not fit {shape(x)}")
    require(heads > 0 and width % heads == 0, lambda: f"embed_dim {width} cannot be split among {heads} heads")
    require_sizes(packed, [3 * width, width], "qkv_weight")
    require_sizes(packed_bias, [3 * width], "qkv_bias")
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, packed)
    with unchecked():
        require_same_dtype(x, packed_bias)


@kernel("_native_multi_head_attention")
def native_multi_head_attention(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Spec, Spec | None] | Defer:
    _require_projections(query, embed_dim, num_head, qkv_weight, qkv_bias)
    require_same_dtype(query, key, value, proj_weight, proj_bias)
    for name, each in (("key", key), ("value", value)):
        require_sizes(each, query.shape, name)
    require_ndim(proj_weight, [2], "proj_weight")
    require(
        same(proj_weight.shape[1], embed_dim), lambda: f"proj_weight of {shape(proj_weight)} does not fit {embed_dim}"
    )
    require_expandable(proj_bias.shape, proj_weight.shape[:1], "proj_bias")
    if any_unbacked(*query.shape) and (need_weights or not is_identical(proj_weight.shape[0], embed_dim)):
        return Defer("data may leave the query empty, and then it is returned as it is, without weights")
    if is_empty(query.shape):
        return like(query), None
    batch, length, _ = query.shape
    heads = [] if average_attn_weights else [num_head]
    weights = new([batch, *heads, length, length], query.dtype) if need_weights else None
    return new([batch, length, proj_weight.shape[0]], query.dtype), weights


@kernel("_transformer_encoder_layer_fwd", source="transformers/transformer.cpp")
def transformer_encoder_layer_fwd(
    on: Target,
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Spec:
    if is_empty(src.shape):
        return like(src)
    _require_projections(src, embed_dim, num_heads, qkv_weight, qkv_bias)
    norms = norm_weight_1, norm_bias_1, norm_weight_2, norm_bias_2
    for each in norms:
        require_sizes(each, [embed_dim], "a layer norm's parameter")
    require_ndim(ffn_weight_1, [2], "ffn_weight_1")
    hidden = ffn_weight_1.shape[0]
    for weight, bias, outputs, inputs in (
        (proj_weight, proj_bias, embed_dim, embed_dim),
        (ffn_weight_1, ffn_bias_1, hidden, embed_dim),
        (ffn_weight_2, ffn_bias_2, embed_dim, hidden),
    ):
        require_sizes(weight, [outputs, inputs], "a weight")
        require_expandable(bias.shape, [outputs], "a bias")
        require_same_dtype(src, weight, bias)
    parameter_dtype(src, *norms)
    return contiguous_like(src)


def _thirds(buffer: Tensor) -> tuple[View, ...]:
    step, *strides = buffer.stride()
    return tuple(View(buffer, buffer.shape[1:], strides, index * step) for index in range(3))


@kernel("_transform_bias_rescale_qkv")
def transform_bias_rescale_qkv(on: Target, qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> Through:
    """Query, key and value share one buffer."""
    require_ndim(qkv, [3])
    require_kernel_for(qkv, FLOATS)
    batch, length, width = qkv.shape
    if on.is_cuda:  # It takes the width from the bias, and drops a remainder.
        require_ndim(qkv_bias, [1], "qkv_bias")
        require_launchable(on, [batch, length])
        require_same_dtype(qkv, qkv_bias)
        width = qkv_bias.shape[0] // 3 * 3
    require(
        num_heads > 0 and width % (3 * num_heads) == 0, lambda: f"{shape(qkv)} cannot be split among {num_heads} heads"
    )
    return Through("aten.new_empty.default", (qkv, [3, batch, num_heads, length, width // (3 * num_heads)]), _thirds)
