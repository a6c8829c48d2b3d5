"""Flash attention on CUDA. Its seeds stay stock's."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.kernels.nn.attention.cudnn import (
    like_by_steps,
    require_aligned,
    require_heads,
    require_packed,
    steps_first,
)
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, hint, is_empty, same
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_grid,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import HALVES, MODELLED
from fakekernels.rules.results import (
    AfterStock,
    AsStock,
    Maybe,
    Spec,
    is_contiguous,
    like,
    new,
    spec_of,
)
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "transformers/cuda/attention.cu, attention_backward.cu", CUDA)


def _require_flash_operands(
    on: Target, query: Tensor, key: Tensor, value: Tensor, *others: Tensor, at: int = 1
) -> None:
    """`at` is the dim of the heads."""
    require_heads(query, key, value)
    require_dtype(query, HALVES, "query")
    require_same_dtype(query, key, value, *others)
    if not is_empty([*query.shape, *key.shape]):
        is_grouped = query.shape[at] % key.shape[at] == 0
        require(is_grouped, lambda: f"the heads of query, of {shape(query)}, are no multiple of key's: {shape(key)}")
        require_sizes(key, [query.shape[0], *key.shape[1:3], query.shape[3]], "key")
        require_sizes(value, [*key.shape[:3], value.shape[3]], "value")
        require_of_device(same(value.shape[3], key.shape[3]), lambda: f"value of {shape(value)} is not as wide as key")
        require_of_device(query.shape[3] % 8 == 0, lambda: f"heads must be a multiple of 8 wide, got {shape(query)}")
    require_packed(query, key, value)
    require_aligned(on, query, key, value)


def _flash_output(query: Spec, key_heads: Int, dropout_p: float, with_mask: bool) -> Spec:
    """With the steps first. A single step is run with the heads of each group in the place of steps."""
    batch, steps, heads, width = query.sizes
    if is_empty([batch]):
        return new(query.sizes, query.dtype)
    require_of_device(dropout_p < 1, lambda: f"dropout_p must be below 1, got {dropout_p}")
    require_of_device(dropout_p > 0 or not with_mask, lambda: "return_debug_mask needs a dropout_p above 0")
    if not (hint(steps) == 1 and hint(heads) > hint(key_heads) > 0 and dropout_p == 0):
        return like(query)
    sizes = [batch, key_heads, heads // key_heads, width]
    grouped = Spec(sizes, view_strides(query.sizes, query.strides, sizes) or dense.row_major(sizes), query.dtype)
    output = like_by_steps(grouped)
    strides = view_strides(output.sizes, output.strides, query.sizes) or dense.row_major(query.sizes)
    return query._replace(strides=strides)


@kernel("_flash_attention_forward")
def flash_attention_forward(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Int,
    max_k: Int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None,
    window_size_left: Int,
    window_size_right: Int,
    seqused_k: Maybe,
    alibi_slopes: Maybe,
    block_table: Maybe = None,
    num_splits: int | None = None,
) -> AfterStock | AsStock:
    if any(each is not None for each in (cum_seq_q, cum_seq_k, seqused_k, block_table)):  # Packed or paged sequences.
        return AsStock()
    _require_flash_operands(on, query, key, value, at=2)
    output = _flash_output(spec_of(query), key.shape[2], dropout_p, return_debug_mask)
    return AfterStock(lambda stock: (output, *stock[1:]))


@kernel("_scaled_dot_product_flash_attention")
def scaled_dot_product_flash_attention(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None,
) -> AfterStock:
    _require_flash_operands(on, query, key, value)
    output = steps_first(_flash_output(steps_first(query), key.shape[1], dropout_p, return_debug_mask))
    return AfterStock(lambda stock: (output, *stock[1:]))


@kernel("_scaled_dot_product_flash_attention_backward", dtypes=MODELLED | {torch.uint64})
def scaled_dot_product_flash_attention_backward(
    on: Target,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Int,
    max_k: Int,
    dropout_p: float,
    is_causal: bool,
    philox_seed: Tensor,
    philox_offset: Tensor,
    scale: float | None,
) -> tuple[Spec, ...]:
    _require_flash_gradient(on, grad_out, query, key, value, out, dropout_p, at=1)
    return tuple(map(like_by_steps, (query, key, value)))


@kernel("_flash_attention_backward", dtypes=MODELLED | {torch.uint64})
def flash_attention_backward(
    on: Target,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Int,
    max_k: Int,
    dropout_p: float,
    is_causal: bool,
    rng_state: Tensor,
    unused: Tensor,
    scale: float | None,
    window_size_left: Int,
    window_size_right: Int,
    grad_logsumexp: Maybe = None,
) -> tuple[Spec, ...] | AsStock:
    if query.ndim == 3 and cum_seq_q is not None:
        return AsStock()
    _require_flash_gradient(on, grad_out, query, key, value, out, dropout_p, at=2)
    return like(query), like(key), like(value)


def _require_flash_gradient(
    on: Target, grad_out: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor, dropout_p: float, at: int
) -> None:
    _require_flash_operands(on, query, key, value, grad_out, out, at=at)
    if not is_empty(query.shape[:1]):
        require_grid([query.shape[at], *([] if is_empty([query.shape[3 - at]]) else [key.shape[3 - at]])])
        require_sizes(out, query.shape, "out")
        require_sizes(grad_out, query.shape, "grad_out")
    require(dropout_p < 1 or is_empty(query.shape), lambda: f"dropout_p must be below 1, got {dropout_p}")
    by_steps = steps_first if at == 1 else spec_of
    if is_contiguous(by_steps(out)):  # Any other is copied.
        require_packed(out)
        require_aligned(on, out)
    if is_contiguous(by_steps(grad_out)) and not is_empty(query.shape[:1]):
        require_packed(grad_out)
