"""The layouts that most operators have, as empty tensors for a fake kernel to return.

Each takes its device from `x`, and its sizes and dtype too unless they are given.
"""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts import dense, iterator
from fakekernels.layouts.symbolic import Ints


def _empty(x: Tensor, sizes: Ints, strides: Ints, dtype: torch.dtype | None) -> Tensor:
    return x.new_empty_strided(sizes, strides, dtype=dtype or x.dtype)


def _sizes(x: Tensor, sizes: Ints | None) -> Ints:
    return x.shape if sizes is None else sizes


def contiguous(x: Tensor, sizes: Ints | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """Row-major, whatever the layout of `x`."""
    sizes = _sizes(x, sizes)
    return _empty(x, sizes, dense.row_major(sizes), dtype)


def column_major(x: Tensor, sizes: Ints | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """A batch of matrices as LAPACK writes them. Fewer than two dims are contiguous."""
    sizes = _sizes(x, sizes)
    return _empty(x, sizes, dense.column_major(sizes) if len(sizes) > 1 else dense.row_major(sizes), dtype)


def channels_last(x: Tensor, sizes: Ints | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """Dim 1 innermost, whatever the layout of `x`."""
    sizes = _sizes(x, sizes)
    if len(sizes) < 2:
        raise ValueError(f"channels_last needs a batch dim and a channel dim, got sizes {list(sizes)}")
    return _empty(x, sizes, dense.in_order(sizes, [0, *range(2, len(sizes)), 1]), dtype)


def like(x: Tensor, sizes: Ints | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """Dense, with its dims in the order of those of `x`, as `torch.empty_like` has them."""
    strides = iterator.preserved(x.shape, x.stride())
    if sizes is None:
        return _empty(x, x.shape, strides, dtype)
    if len(sizes) != x.ndim:
        raise ValueError(f"like needs as many sizes as x has dims ({x.ndim}), got {list(sizes)}")
    return _empty(x, sizes, dense.in_order(sizes, dense.order_of(strides)), dtype)


def suggested(x: Tensor, sizes: Ints | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """Channels-last if `x` is, and otherwise contiguous, as after pooling or convolution."""
    sizes = _sizes(x, sizes)
    if len(sizes) != x.ndim:
        raise ValueError(f"suggested needs as many sizes as x has dims ({x.ndim}), got {list(sizes)}")
    return _empty(x, sizes, dense.in_format(sizes, dense.suggested_format(x.shape, x.stride())), dtype)


def elementwise(x: Tensor, *others: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The broadcast result of a pointwise operator on these operands, of which the earlier have the first say."""
    sizes = torch.broadcast_shapes(x.shape, *(other.shape for other in others))
    return _empty(x, sizes, iterator.elementwise(sizes, [(each.shape, each.stride()) for each in (x, *others)]), dtype)
