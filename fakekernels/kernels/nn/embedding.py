"""Embeddings and bags of them. Mirrors Embedding.cpp and EmbeddingBag.cpp."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, equals, is_empty, times
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_indexable,
    require_kernel_for,
    require_lengths_not_negative,
    require_min_ndim,
    require_ndim,
    require_numel,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, INDICES, common_dtype
from fakekernels.rules.results import STOCK, Spec, converted, is_contiguous, new

_SUM = 0
_MAX = 2


@kernel("embedding")
def embedding(weight: Tensor, indices: Tensor, *options: Any) -> Spec:
    require_ndim(weight, [2], "weight")
    require_dtype(indices, INDICES, "indices")
    require_indexable(weight.shape[:1], indices.shape)
    return new([*indices.shape, weight.shape[1]], weight.dtype)


@kernel("embedding_dense_backward")
def embedding_dense_backward(grad: Tensor, indices: Tensor, rows: Int, padding_index: Int, by_frequency: bool) -> Spec:
    require_dtype(indices, INDICES, "indices")
    require_min_ndim(grad, 1, "the gradient", IndexError)
    require_lengths_not_negative([rows])
    require_numel(grad, times(indices.numel(), grad.shape[-1]), "the gradient")
    return new([rows, grad.shape[-1]], grad.dtype)


def _bags(
    for_backward: bool,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Tensor | None,
    ends_with_total: bool,
    padding_index: int,
) -> tuple[Spec, ...]:
    require_ndim(weight, [2], "weight")
    require_ndim(indices, (1, 2), "indices")
    require_ndim(offsets, [1], "offsets")
    require_dtype(weight, FLOATS, "weight")
    index_dtype = common_dtype((indices, offsets))
    require_dtype(index_dtype, INDICES, "indices")
    if scales is not None:
        require(mode == _SUM, lambda: "per_sample_weights need mode 'sum'")
        require_same_dtype(weight, scales)
        require_sizes(scales, [indices.numel()], "per_sample_weights")
    count = offsets.shape[0] - int(ends_with_total)
    require(count >= 0, lambda: "include_last_offset needs at least one offset")
    has_unit_steps = equals(weight.stride(1), 1) and (scales is None or equals(scales.stride(0), 1))
    is_fast = mode == _SUM and weight.dtype != torch.float64 and has_unit_steps and padding_index < 0
    sizes = new([count if for_backward or mode != _SUM else offsets.shape[0]], index_dtype)
    result = new([count, weight.shape[1]], weight.dtype)
    winners = result._replace(dtype=index_dtype) if mode == _MAX else sizes
    return result, new([0 if is_fast else indices.numel()], index_dtype), sizes, winners


kernel("_embedding_bag")(functools.partial(_bags, True))
kernel("_embedding_bag_forward_only")(functools.partial(_bags, False))


def _require_flat(*tensors: Tensor | Spec) -> None:
    for each in tensors:
        require_dtype(each, INDICES, "indices and offsets")
        require(is_contiguous(each), lambda: "indices and offsets must be contiguous")


@kernel("_embedding_bag_backward")
def bags_backward(grad: Tensor, indices: Tensor, offsets: Tensor, bag_of: Tensor, *args: Any) -> Spec:
    promoted_to = common_dtype((indices, offsets))
    _require_flat(*(converted(each, promoted_to) for each in (indices, offsets)))
    if not is_empty(bag_of.shape):
        _require_flat(bag_of)
    require_ndim(grad, [2], "the gradient")
    require_dtype(grad, FLOATS, "the gradient")
    _, _, rows, _, _, sparse, _, _ = args
    require(rows >= 0, lambda: f"num_weights cannot be negative, got {rows}")
    return STOCK if sparse else new([rows, grad.shape[1]], grad.dtype)


@kernel("_embedding_bag_per_sample_weights_backward")
def scales_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, bag_of: Tensor, mode: int, _: int
) -> Spec:
    require(mode == _SUM, lambda: "per_sample_weights need mode 'sum'")
    require_ndim(grad, [2], "the gradient")
    require_ndim(indices, [1], "indices")
    require_sizes(weight, [*weight.shape[:1], grad.shape[1]], "weight")
    require_kernel_for(grad, FLOATS)
    require_same_dtype(grad, weight)
    _require_flat(converted(indices, common_dtype((indices, offsets))), *([] if is_empty(bag_of.shape) else [bag_of]))
    return new(indices.shape, grad.dtype)
