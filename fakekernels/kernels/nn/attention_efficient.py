"""Memory-efficient attention on CUDA. The inner operators take the steps before the heads."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.attention_cuda import require_heads, require_packed, steps_first
from fakekernels.layouts.symbolic import Int, hint, is_empty
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_dtype,
    require_grid,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import HALVES
from fakekernels.rules.results import (
    AfterStock,
    AsStock,
    Maybe,
    OnHostUnlessTraced,
    contiguous_like,
    is_contiguous,
    new,
)
from fakekernels.target import AMPERE, CUDA, Target

kernel = Family(__name__, "transformers/cuda/attention.cu, attention_backward.cu", CUDA)

_HEADS_FIRST, _STEPS_FIRST = (1, 2), (2, 1)  # The dims of the heads and of the steps.
_MASK_TYPES = (0, 1, 2)
_BACKWARD_ALIGNMENT = 4  # In elements, of any dtype.


def _require_strides(on: Target, x: Tensor, dims: Sequence[int], alignment: int) -> None:
    for dim in dims if on.capability >= AMPERE else ():  # Older GPUs have kernels for any alignment.
        require_of_device(x.stride(dim) % alignment == 0, lambda: f"{alignment} must divide the strides {x.stride()}")


def _require_address(on: Target, x: Tensor, alignment: int, itemsize: int) -> None:
    """Older releases hold an address in bytes against an alignment in elements."""
    nbytes = alignment * itemsize if on.release >= versions.EFFICIENT_ATTENTION_ALIGNS_BYTES else alignment
    if not is_empty(x.shape) and on.capability >= AMPERE:
        is_aligned = x.storage_offset() * x.itemsize % nbytes == 0
        require_of_device(is_aligned, lambda: f"each operand must begin at a multiple of {nbytes} bytes")


def _longer_than_1(x: Tensor, count: int) -> list[int]:
    return [dim for dim, size in enumerate(x.shape[:count]) if hint(size) > 1]


def _require_operands(
    on: Target, query: Tensor, key: Tensor, value: Tensor, bias: Maybe, dims: tuple[int, int]
) -> None:
    """Key and value are read in the dtype of `query`, whatever their own."""
    require_heads(query, key, value)
    heads, shared = query.shape[dims[0]], key.shape[dims[0]]
    if on.release < versions.EFFICIENT_ATTENTION_GROUPS_HEADS or is_empty([heads, shared]):
        require_of_device(heads == shared, lambda: f"query of {shape(query)} needs the heads of key, of {shape(key)}")
    else:
        require(heads % shared == 0, lambda: f"the heads of query, of {shape(query)}, are no multiple of {shared}")
    require_sizes(key, [query.shape[0], *key.shape[1:3], query.shape[3]], "key")
    require_sizes(value, [*key.shape[:3], value.shape[3]], "value")
    require_packed(query, key, value)
    require_dtype(query, HALVES | {torch.float32}, "query")
    if bias is not None:
        require_same_dtype(query, bias)
        require_sizes(bias, [query.shape[0], heads, query.shape[dims[1]], key.shape[dims[1]]], "the bias")
        require_packed(bias)


def _is_launched(query: Tensor, key: Tensor) -> bool:
    return not is_empty([*query.shape[:3], *key.shape[:3]])


def _require_forward(on: Target, query: Tensor, key: Tensor, value: Tensor, bias: Maybe, dims: tuple[int, int]) -> None:
    _require_operands(on, query, key, value, bias, dims)
    alignment, is_launched = 16 // query.itemsize, _is_launched(query, key)
    for x in (query, key):
        _require_strides(on, x, dims if is_launched else dims[:1], alignment)
        if is_launched or on.release >= versions.EFFICIENT_ATTENTION_ALIGNS_BYTES:
            _require_address(on, x, alignment, query.itemsize)
    if is_launched and bias is not None:
        _require_strides(on, bias, _longer_than_1(bias, 3), alignment)
        _require_address(on, bias, alignment, query.itemsize)


def _require_packing(query: Tensor, cu_seqlens_q: Maybe, cu_seqlens_k: Maybe) -> None:
    """Sequences of several lengths lie end to end, in a batch of one."""
    require((cu_seqlens_q is None) == (cu_seqlens_k is None), lambda: "needs both cu_seqlens or neither")
    if cu_seqlens_q is not None and cu_seqlens_k is not None:
        require(query.shape[0] == 1, lambda: f"packed sequences need a batch of 1, got {shape(query)}")
        for starts in (cu_seqlens_q, cu_seqlens_k):
            require_dtype(starts, [torch.int32], "cu_seqlens")
            require_sizes(starts, [cu_seqlens_q.numel()], "cu_seqlens")
            require(is_contiguous(starts), lambda: "cu_seqlens must be contiguous")


def _with_seeds(on: Target, dropout_p: float) -> AfterStock:
    if dropout_p == 0 and on.release >= versions.EFFICIENT_ATTENTION_KEEPS_UNUSED_SEEDS_ON_CUDA:
        return AfterStock(tuple)
    seed = OnHostUnlessTraced(new((), torch.int64))
    return AfterStock(lambda stock: (*stock[:2], seed, seed, *stock[4:]))


@kernel("_scaled_dot_product_efficient_attention", cacheable=False)
def scaled_dot_product_efficient_attention(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Maybe,
    compute_log_sumexp: bool,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> AfterStock:
    _require_forward(on, query, key, value, attn_bias, _HEADS_FIRST)
    return _with_seeds(on, dropout_p)


@kernel("_efficient_attention_forward", cacheable=False)
def efficient_attention_forward(
    on: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Maybe,
    cu_seqlens_q: Maybe,
    cu_seqlens_k: Maybe,
    max_seqlen_q: Int,
    max_seqlen_k: Int,
    dropout_p: float,
    custom_mask_type: int,
    compute_log_sumexp: bool,
    scale: float | None,
    seqlen_k: Maybe,
    window_size: int | None,
) -> AfterStock:
    _require_forward(on, query, key, value, bias, _STEPS_FIRST)
    _require_packing(query, cu_seqlens_q, cu_seqlens_k)
    if _is_launched(query, key):
        require_choice(custom_mask_type, _MASK_TYPES, "custom_mask_type")
    return _with_seeds(on, dropout_p)


def _require_backward(
    on: Target, operands: Sequence[Tensor], bias: Maybe, bias_requires_grad: bool, dims: tuple[int, int]
) -> None:
    grad_out, query, key, value, out, logsumexp = operands
    _require_operands(on, query, key, value, bias, dims)
    require_sizes(grad_out, [*query.shape[:3], value.shape[3]], "grad_out")
    require(bias is not None or not bias_requires_grad, lambda: "the bias needs a gradient, but none was given")
    is_launched = _is_launched(query, key)
    if is_launched or on.release < versions.EFFICIENT_ATTENTION_GROUPS_HEADS:
        require_grid([query.shape[3], value.shape[3]])
    for x in (query, key, value):
        _require_strides(on, x, [*dims, *_longer_than_1(x, 1)] if is_launched else dims[:1], _BACKWARD_ALIGNMENT)
    if not is_launched:
        return
    read = [query, key, value, out]  # Where they lie, and not from a copy.
    if is_contiguous(steps_first(grad_out) if dims == _HEADS_FIRST else grad_out):
        read.append(grad_out)
    if bias is not None:
        is_aligned = all(hint(bias.stride(dim)) % _BACKWARD_ALIGNMENT == 0 for dim in _longer_than_1(bias, 3))
        if is_aligned or on.release < versions.EFFICIENT_ATTENTION_REALIGNS_BIAS:
            _require_strides(on, bias, _longer_than_1(bias, 3), _BACKWARD_ALIGNMENT)
            read.append(bias)
    for x in read:
        _require_address(on, x, _BACKWARD_ALIGNMENT, query.itemsize)
    _require_strides(on, logsumexp, _longer_than_1(logsumexp, 2), 8)


@kernel("_scaled_dot_product_efficient_attention_backward")
def scaled_dot_product_efficient_attention_backward(
    on: Target,
    grad_out_: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Maybe,
    out: Tensor,
    logsumexp: Tensor,
    philox_seed: Tensor,
    philox_offset: Tensor,
    dropout_p: float,
    grad_input_mask: Sequence[bool],
    is_causal: bool,
    scale: float | None,
) -> AfterStock:
    _require_backward(on, (grad_out_, query, key, value, out, logsumexp), attn_bias, grad_input_mask[3], _HEADS_FIRST)
    return AfterStock(tuple)


@kernel("_efficient_attention_backward")
def efficient_attention_backward(
    on: Target,
    grad_out_: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Maybe,
    out: Tensor,
    cu_seqlens_q: Maybe,
    cu_seqlens_k: Maybe,
    max_seqlen_q: Int,
    max_seqlen_k: Int,
    logsumexp: Tensor,
    dropout_p: float,
    philox_seed: Tensor,
    philox_offset: Tensor,
    custom_mask_type: int,
    bias_requires_grad: bool,
    scale: float | None,
    num_splits_key: int | None,
    window_size: int | None,
    shared_storage_dqdkdv: bool,
) -> AfterStock | AsStock:
    _require_backward(on, (grad_out_, query, key, value, out, logsumexp), bias, bias_requires_grad, _STEPS_FIRST)
    _require_packing(query, cu_seqlens_q, cu_seqlens_k)
    if shared_storage_dqdkdv:
        return AsStock()
    return AfterStock(lambda stock: (*map(contiguous_like, (query, key, value)), stock[3]))
