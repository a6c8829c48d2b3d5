"""Memory-efficient attention on CUDA. The inner operators take the steps before the heads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.attention.cudnn import require_heads, require_packed, steps_first
from fakekernels.layouts.premises import Bool
from fakekernels.layouts.symbolic import Int, has_elements, hint, hints, implies, is_empty, is_identical
from fakekernels.rules.checks import (
    Message,
    require,
    require_choice,
    require_dtype,
    require_min_ndim,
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
    suggested_format,
)
from fakekernels.target import AMPERE, CUDA, Target

kernel = Family(__name__, "transformers/cuda/attention.cu, attention_backward.cu", CUDA)

_HEADS_FIRST, _STEPS_FIRST = (1, 2), (2, 1)  # The dims of the heads and of the steps.
_MASK_TYPES = (0, 1, 2)
_BACKWARD_ALIGNMENT = 4  # In elements, of any dtype.


class _Alignment(NamedTuple):
    on: Target
    elements: int
    itemsize: int  # That of the query, in whose dtype every operand is read.
    when: Bool = True

    def require(self, x: Tensor, dims: Iterable[int]) -> None:
        for dim in dims:
            self._require(x.stride(dim) % self.elements == 0, lambda: f"{self.elements} must divide {x.stride()}")

    def require_address(self, x: Tensor) -> None:
        """Older releases hold an address in bytes against an alignment in elements."""
        nbytes = self.elements * (self.itemsize if self.on.release >= versions.EFFICIENT_ATTENTION_ALIGNS_BYTES else 1)
        is_aligned = implies(has_elements(x.shape), x.storage_offset() * x.itemsize % nbytes == 0)
        self._require(is_aligned, lambda: f"each operand must begin at a multiple of {nbytes} bytes")

    def _require(self, is_aligned: Bool, message: Message) -> None:
        if (self.on.capability or (0, 0)) >= AMPERE:  # Older GPUs have kernels for most alignments.
            require_of_device(implies(self.when, is_aligned), message)


def _longer_than_1(x: Tensor, count: int) -> list[int]:
    return [dim for dim, size in enumerate(x.shape[:count]) if hint(size) > 1]


def _require_operands(
    on: Target, query: Tensor, key: Tensor, value: Tensor, bias: Maybe, dims: tuple[int, int]
) -> None:
    require_heads(query, key, value)
    heads, shared = query.shape[dims[0]], key.shape[dims[0]]
    if on.release < versions.EFFICIENT_ATTENTION_GROUPS_HEADS or is_empty([heads, shared]):
        require_of_device(heads == shared, lambda: f"query of {shape(query)} needs the heads of key, of {shape(key)}")
    elif not is_identical(heads, shared):
        is_grouped = (heads >= shared) & (heads % shared == 0)
        require(is_grouped, lambda: f"the heads of query, of {shape(query)}, are no multiple of {shared}")
    require_sizes(key, [query.shape[0], *key.shape[1:3], query.shape[3]], "key")
    require_sizes(value, [*key.shape[:3], value.shape[3]], "value")
    require_packed(query, key, value)
    require_dtype(query, HALVES | {torch.float32}, "query")
    if bias is not None:
        require_same_dtype(query, bias)
        require_sizes(bias, [query.shape[0], heads, query.shape[dims[1]], key.shape[dims[1]]], "the bias")


def _is_launched(query: Tensor, key: Tensor) -> Bool:
    return has_elements([*query.shape[:3], *key.shape[:3]])


def _require_forward(on: Target, query: Tensor, key: Tensor, value: Tensor, bias: Maybe, dims: tuple[int, int]) -> None:
    _require_operands(on, query, key, value, bias, dims)
    to_choose = _Alignment(on, 16 // query.itemsize, query.itemsize)
    to_launch = to_choose._replace(when=_is_launched(query, key))
    for x in (query, key):
        to_choose.require(x, dims[:1])
        to_launch.require(x, dims[1:])
        (to_choose if on.release >= versions.EFFICIENT_ATTENTION_ALIGNS_BYTES else to_launch).require_address(x)
    if bias is not None:
        require_packed(bias)
        to_launch.require(bias, _longer_than_1(bias, 3))
        to_launch.require_address(bias)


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
    if not is_empty([*query.shape[:3], *key.shape[:3]]):
        require_choice(custom_mask_type, _MASK_TYPES, "custom_mask_type")
    return _with_seeds(on, dropout_p)


def _require_backward(
    on: Target,
    operands: Sequence[Tensor],
    bias: Maybe,
    bias_requires_grad: bool,
    dropout_p: float,
    dims: tuple[int, int],
) -> None:
    grad_out, query, key, value, out, logsumexp = operands
    _require_operands(on, query, key, value, bias, dims)
    require_sizes(grad_out, [*query.shape[:3], value.shape[3]], "grad_out")
    require_min_ndim(out, 3, "out", IndexError)
    require_min_ndim(logsumexp, 2, "logsumexp", IndexError)
    require(bias is not None or not bias_requires_grad, lambda: "the bias needs a gradient, but none was given")
    to_choose = _Alignment(on, _BACKWARD_ALIGNMENT, query.itemsize)
    to_launch = to_choose._replace(when=(is_launched := _is_launched(query, key)))
    needs_width = is_launched if on.release >= versions.EFFICIENT_ATTENTION_GROUPS_HEADS else True
    has_width = has_elements([query.shape[3], value.shape[3]])
    require_of_device(implies(needs_width, has_width), lambda: f"the heads of {shape(query)} or value have no width")
    require(implies(is_launched, 0 <= dropout_p <= 1), lambda: f"dropout_p must lie in [0, 1], got {dropout_p}")
    for x in (query, key, value):
        to_choose.require(x, dims[:1])
        to_launch.require(x, [dims[1], *_longer_than_1(x, 1)])
    read = [query, key, value, out]  # Where they lie, and not from a copy.
    if is_contiguous(steps_first(grad_out) if dims == _HEADS_FIRST else grad_out):
        read.append(grad_out)
    for x in read:
        to_launch.require_address(x)
    to_launch._replace(elements=8).require(logsumexp, _longer_than_1(logsumexp, 2))
    if bias is not None:
        _require_backward_bias(on, bias, to_launch)


def _require_backward_bias(on: Target, bias: Tensor, alignment: _Alignment) -> None:
    """Newer releases pad a misaligned one, which stays channels-last if it was."""
    *outer, innermost = hints(bias.stride())
    if on.release < versions.EFFICIENT_ATTENTION_REALIGNS_BIAS:
        require_packed(bias)
        alignment.require(bias, _longer_than_1(bias, 3))
    elif innermost != 1 or any(step % 8 for step in outer):
        is_packed = suggested_format(bias) == torch.contiguous_format or hint(bias.shape[1]) == 1
        require_of_device(implies(alignment.when, is_packed), lambda: "the bias cannot be channels-last")
        return
    alignment.require_address(bias)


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
    operands = grad_out_, query, key, value, out, logsumexp
    _require_backward(on, operands, attn_bias, grad_input_mask[3], dropout_p, _HEADS_FIRST)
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
    operands = grad_out_, query, key, value, out, logsumexp
    _require_backward(on, operands, bias, bias_requires_grad, dropout_p, _STEPS_FIRST)
    _require_packing(query, cu_seqlens_q, cu_seqlens_k)
    if shared_storage_dqdkdv:
        return AsStock()
    return AfterStock(
        lambda stock: (*map(contiguous_like, (query, key, value)), stock[3] if bias_requires_grad else None)
    )
