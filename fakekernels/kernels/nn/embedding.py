"""Embeddings and bags of them."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import Int, equals, is_empty, times
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_indexable,
    require_kernel_for,
    require_launchable,
    require_lengths_not_negative,
    require_min_ndim,
    require_ndim,
    require_numel,
    require_same_dtype,
    require_selectable,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, INDICES, INEXACT, common_dtype
from fakekernels.rules.results import Defer, Spec, converted, is_contiguous, like, new, nothing
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "EmbeddingBag.cpp", CPU | CUDA)

_SUM = 0
_MAX = 2


@kernel("embedding", source="Embedding.cpp")
def embedding(
    on: Target, weight: Tensor, indices: Tensor, padding_idx: Int, scale_grad_by_freq: bool, sparse: bool
) -> Spec:
    require_ndim(weight, [2], "weight")
    require_dtype(indices, INDICES, "indices")
    require_selectable(on, weight, 0, indices)
    return new([*indices.shape, weight.shape[1]], weight.dtype)


@kernel("embedding_dense_backward", source="Embedding.cpp")
def embedding_dense_backward(
    on: Target, grad_output: Tensor, indices: Tensor, num_weights: Int, padding_idx: Int, scale_grad_by_freq: bool
) -> Spec:
    require_dtype(indices, INDICES, "indices")
    require_min_ndim(grad_output, 1, "the gradient", IndexError)
    require_lengths_not_negative([num_weights])
    if on.is_cuda and grad_output.dtype not in FLOATS and not is_empty(grad_output.shape):
        require_kernel_for(grad_output, FLOATS)
    require_numel(grad_output, times(indices.numel(), grad_output.shape[-1]), "the gradient")
    return new([num_weights, grad_output.shape[-1]], grad_output.dtype)


@kernel("embedding_renorm", source="Embedding.cpp")
def embedding_renorm(on: Target, self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Spec:
    require_ndim(self, [2], "weight")
    require_dtype(indices, INDICES, "indices")
    if not is_empty(indices.shape):
        require_kernel_for(self, on.either(cpu=INEXACT, cuda=FLOATS))
    if on.release < versions.CUDA_RENORM_TAKES_NO_INDICES:
        require_launchable(on, indices.shape)
    if not on.is_cuda:
        require_indexable(self.shape[:1], indices.shape, IndexError)
    return like(self)


def _register_bag(op: str, *, for_backward: bool) -> None:
    @kernel(op)
    def embedding_bag(
        on: Target,
        weight: Tensor,
        indices: Tensor,
        offsets: Tensor,
        scale_grad_by_freq: bool,
        mode: int,
        sparse: bool,
        per_sample_weights: Tensor | None,
        include_last_offset: bool,
        padding_idx: int,
    ) -> tuple[Spec, ...]:
        require_ndim(weight, [2], "weight")
        require_ndim(indices, (1, 2), "indices")
        require_ndim(offsets, [1], "offsets")
        require_dtype(weight, FLOATS, "weight")
        index_dtype = common_dtype(on, (indices, offsets))
        require_dtype(index_dtype, INDICES, "indices")
        require_same_dtype(weight, per_sample_weights)
        count = offsets.shape[0] - 1 if include_last_offset else offsets.shape[0]
        require(count >= 0, lambda: "include_last_offset needs at least one offset")
        result = new([count, weight.shape[1]], weight.dtype)
        if on.is_cuda:
            if per_sample_weights is not None:
                require_min_ndim(per_sample_weights, 1, "per_sample_weights", IndexError)
            winners = result._replace(dtype=index_dtype) if mode == _MAX else nothing(index_dtype)
            return result, new(indices.shape[:1], index_dtype), new(offsets.shape, index_dtype), winners
        if per_sample_weights is not None:
            require(mode == _SUM, lambda: "per_sample_weights need mode 'sum'")
            require_sizes(per_sample_weights, [indices.numel()], "per_sample_weights")
        has_unit_steps = equals(weight.stride(1), 1) and (
            per_sample_weights is None or equals(per_sample_weights.stride(0), 1)
        )
        is_fast = mode == _SUM and weight.dtype != torch.float64 and has_unit_steps and padding_idx < 0
        sizes = new([count if for_backward or mode != _SUM else offsets.shape[0]], index_dtype)
        winners = result._replace(dtype=index_dtype) if mode == _MAX else sizes
        return result, new([0 if is_fast else indices.numel()], index_dtype), sizes, winners


_register_bag("_embedding_bag", for_backward=True)
_register_bag("_embedding_bag_forward_only", for_backward=False)


def _require_flat(*tensors: Tensor | Spec) -> None:
    for each in tensors:
        require_dtype(each, INDICES, "indices and offsets")
        require(is_contiguous(each), lambda: "indices and offsets must be contiguous")


@kernel("_embedding_bag_backward")
def embedding_bag_backward(
    on: Target,
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int,
) -> Spec | Defer:
    promoted_to = common_dtype(on, (indices, offsets))
    _require_flat(*(converted(each, promoted_to) for each in (indices, offsets)))
    if not is_empty(offset2bag.shape):
        _require_flat(offset2bag)
    if sparse:
        _bag_gradient(on, grad, num_weights, _SUM)
        return Defer("the gradient is a sparse tensor")
    return _bag_gradient(on, grad, num_weights, mode)


@kernel("_embedding_bag_dense_backward", devices=CUDA, source="cuda/EmbeddingBag.cu", out=None)
def embedding_bag_dense_backward(
    on: Target,
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Int,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int,
) -> Spec:
    return _bag_gradient(on, grad, num_weights, mode)


def _bag_gradient(on: Target, grad: Tensor, num_weights: Int, mode: int) -> Spec:
    require_ndim(grad, [2], "the gradient")
    require_dtype(grad, FLOATS - {torch.bfloat16} if on.is_cuda and mode == _MAX else FLOATS, "the gradient")
    require(num_weights >= 0, lambda: f"num_weights cannot be negative, got {num_weights}")
    return new([num_weights, grad.shape[1]], grad.dtype)


@kernel("_embedding_bag_per_sample_weights_backward")
def embedding_bag_per_sample_weights_backward(
    on: Target,
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int,
) -> Spec:
    require(mode == _SUM, lambda: "per_sample_weights need mode 'sum'")
    require_ndim(grad, [2], "the gradient")
    require_ndim(indices, [1], "indices")
    require_sizes(weight, [*weight.shape[:1], grad.shape[1]], "weight")
    require_kernel_for(grad, FLOATS)
    require_same_dtype(grad, weight)
    promoted_indices = converted(indices, common_dtype(on, (indices, offsets)))
    if not on.is_cuda:
        _require_flat(promoted_indices, *([] if is_empty(offset2bag.shape) else [offset2bag]))
    return new(indices.shape, grad.dtype)
