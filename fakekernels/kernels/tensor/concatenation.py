"""cat and stack."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import all_same, any_unbacked, is_empty, with_size
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import require, require_apart, require_sizes, require_writable, wrap_dim
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import common_dtype
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import (
    AfterStock,
    Defer,
    Spec,
    Through,
    contiguous_like,
    formatted,
    nothing,
    spec_of,
    suggested_format,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorShape.cpp", CPU | CUDA)


@kernel("cat", out=None)
def cat(on: Target, tensors: Sequence[Tensor], dim: int) -> Spec | Defer:
    if not tensors or any(any_unbacked(*each.shape) or each.ndim == 0 for each in tensors):
        return Defer("no tensors, one without dims, or sizes that depend on data")
    return _concatenated(on, list(map(spec_of, tensors)), dim)


@kernel("prims::cat", out=None)
def cat_prim(on: Target, tensors: Sequence[Tensor], dim: int) -> AfterStock:
    """Its real kernel is aten's."""
    parts = list(map(spec_of, tensors))
    return AfterStock(lambda stock: stock if any_unbacked(*stock.shape) else _concatenated(on, parts, dim))


def _concatenated(on: Target, parts: Sequence[Spec], dim: int) -> Spec:
    """Channels-last if every part is. An empty vector goes with any sizes."""
    counted = [each.sizes for each in parts if len(each.sizes) != 1 or not is_empty(each.sizes)]
    if not counted:
        return nothing(common_dtype(on, parts))
    sizes = list(counted[0])
    dim = wrap_dim(dim, len(sizes))
    for each in counted[1:]:
        fits = len(each) == len(sizes) and all_same(each, with_size(sizes, dim, each[dim]))
        require(fits, lambda: f"sizes may differ in dim {dim} only, got {[list(each) for each in counted]}")
        sizes[dim] = sizes[dim] + each[dim]
    memory_format = suggested_format(parts[0])
    if memory_format != torch.contiguous_format and any(suggested_format(each) != memory_format for each in parts):
        memory_format = torch.contiguous_format
    return formatted(sizes, common_dtype(on, parts), memory_format)


@kernel("stack", out=None)
def stack(on: Target, tensors: Sequence[Tensor], dim: int) -> Spec | Defer:
    """Concatenated along an existing dim and viewed, unless the new dim is the last."""
    if not tensors or any(any_unbacked(*each.shape) or is_empty(each.shape) for each in tensors):
        return Defer("no tensors, one without elements, or sizes that depend on data")
    first = tensors[0].shape
    dim = wrap_dim(dim, len(first) + 1)
    for each in tensors[1:]:
        require_sizes(each, first, "each tensor")
    if dim == len(first):
        return _concatenated(on, [Spec([*each.shape, 1], [*each.stride(), 1], each.dtype) for each in tensors], dim)
    joined, sizes = _concatenated(on, list(map(spec_of, tensors)), dim), [*first[:dim], len(tensors), *first[dim:]]
    return Spec(sizes, view_strides(joined.sizes, joined.strides, sizes) or (), joined.dtype)


@kernel("cat.out")
def cat_out(on: Target, tensors: Sequence[Tensor], dim: int, *, out: Sequence[Tensor]) -> Through:
    require_writable(out[0])
    require_apart(out[0], *tensors)
    return Through("aten.cat.default", (tensors, dim), lambda result: into(out[0], result, Out(casts=True)))


@kernel("_stack", out=None)
def stack_private(on: Target, tensors: Sequence[Tensor], dim: int) -> Through:
    if on.is_cuda:
        for each in tensors[1:]:
            require_sizes(each, tensors[0].shape, "each tensor")
        return Through("aten.cat.default", ([each.unsqueeze(dim) for each in tensors], dim))
    return Through("aten.stack.default", (tensors, dim), contiguous_like)


@kernel("_stack.out")
def stack_out(on: Target, tensors: Sequence[Tensor], dim: int, *, out: Sequence[Tensor]) -> Through:
    if on.is_cuda:  # There it adds no dim.
        return cat_out(on, tensors, dim, out=out)
    policy = Out(casts=True, contiguous=True)
    return Through("aten.stack.default", (tensors, dim), lambda result: into(out[0], result, policy))
