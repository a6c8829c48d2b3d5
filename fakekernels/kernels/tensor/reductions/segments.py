"""Reductions over segments."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from fakekernels.layouts.symbolic import has_elements, with_size
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_kernel_for,
    require_lengths_not_negative,
    require_min_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
    wrap_dim,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, INDICES
from fakekernels.rules.results import Spec, contiguous_like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "SegmentReduce.cpp", CPU | CUDA)

_REDUCTIONS = ("max", "min", "amax", "amin", "mean", "sum", "prod")


@kernel("segment_reduce")
def segment_reduce(
    on: Target,
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Any,
) -> Spec:
    require_choice(reduce, _REDUCTIONS, "reduce")
    require(indices is None and (lengths is not None or offsets is not None), lambda: "needs lengths or offsets")
    bounds: Any = lengths if offsets is None else offsets
    require(
        1 <= bounds.ndim <= data.ndim and wrap_dim(axis, data.ndim) == bounds.ndim - 1,
        lambda: f"axis {axis} must be the last of {shape(bounds)}",
    )
    require(unsafe or offsets is not None or has_elements(bounds.shape), lambda: "lengths cannot be empty")
    if not on.is_cuda:
        with unchecked():
            require_sizes(bounds, [*data.shape[: bounds.ndim - 1], bounds.shape[-1]], "lengths or offsets")
    require_kernel_for(data, FLOATS)
    require_kernel_for(bounds, INDICES)
    count = bounds.shape[-1] if offsets is None else bounds.shape[-1] - 1
    require_lengths_not_negative([count])
    return new(with_size(data.shape, bounds.ndim - 1, count), data.dtype)


@kernel("_segment_reduce_backward")
def segment_reduce_backward(
    on: Target,
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    initial: Any,
) -> Spec:
    require_choice(reduce, _REDUCTIONS, "reduce")
    require(lengths is not None or offsets is not None, lambda: "needs lengths or offsets")
    require_kernel_for(data, FLOATS)
    bounds: Any = lengths if offsets is None else offsets
    require_min_ndim(bounds, 1, "lengths or offsets", IndexError)
    require_kernel_for(bounds, INDICES)
    require_min_ndim(data, wrap_dim(axis, data.ndim) + 1, "data", IndexError)
    require_same_dtype(data, grad, output)
    require_min_ndim(data, bounds.ndim, "data", IndexError)  # The kernel takes its axis from these.
    if not on.is_cuda:
        require_min_ndim(output, wrap_dim(axis, data.ndim) + 1, "output", IndexError)
    return contiguous_like(data)
