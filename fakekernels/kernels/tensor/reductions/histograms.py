"""Histograms. Their sizes follow from the bins, never from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, Ints, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_kernel_for,
    require_length,
    require_min_ndim,
    require_ndim,
    require_numel,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, HALVES, INTS, NUMBERS, REALS
from fakekernels.rules.results import Spec, new
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "Histogram.cpp")

_Range = Sequence[float] | None
_GIVEN = (0.0, 1.0)  # Stands for the range of explicit edges.


def _require_range(low: Any, high: Any) -> None:
    if type(low) in (int, float) and type(high) in (int, float):
        is_valid = math.isfinite(low) and math.isfinite(high) and low <= high
        require(is_valid, lambda: f"the range must be finite and rise, got [{low}, {high}]")


def _require_points(x: Tensor, counts: Ints, limits: _Range, weight: Tensor | None, weight_sizes: Ints | None) -> None:
    require_same_dtype(x, weight)
    for count in counts:
        require(count > 0, lambda: f"needs at least one bin in each dim, got {list(counts)}")
    if limits is not None:
        require_length(limits, [2 * len(counts)], "range")
        for low, high in zip(limits[::2], limits[1::2], strict=True):
            _require_range(low, high)
    if weight_sizes is None:
        require_numel(weight, x.numel(), "weight")
    elif weight is not None:
        require_sizes(weight, weight_sizes, "weight")


def _require_measurable(x: Tensor, limits: _Range) -> None:
    """Without a range the kernel finds the extremes, which it can in fewer dtypes than it can count in."""
    if limits is None and not is_empty(x.shape):
        require_kernel_for(x, FULL_FLOATS)


def _bin_count(x: Tensor, edges: Tensor) -> Int:
    require_ndim(edges, [1], "bins")
    require_same_dtype(x, edges)
    return edges.shape[0] - 1


@kernel("histc")
def histc(on: Target, self: Tensor, bins: int, min: Any, max: Any) -> Spec:
    require_kernel_for(self, FLOATS)
    require_all_fit((min, max), self.dtype)
    _require_points(self, [bins], None if min == max else (min, max), None, None)
    return new([bins], self.dtype)


@kernel("histc", devices=CUDA, source="cuda/SummaryOps.cu")
def histc_cuda(on: Target, self: Tensor, bins: int, min: Any, max: Any) -> Spec:
    require_kernel_for(self, REALS - HALVES)
    require_all_fit((min, max), torch.int64 if self.dtype in INTS else self.dtype)
    _require_points(self, [bins], None if min == max else (min, max), None, None)
    return new([bins], self.dtype)


@kernel("histogram.bin_ct")
def histogram(
    on: Target, self: Tensor, bins: Int, range: _Range, weight: Tensor | None, density: bool
) -> tuple[Spec, ...]:
    _require_measurable(self, range)
    require_kernel_for(self, FLOATS)
    _require_points(self, [bins], range, weight, None)
    return new([bins], self.dtype), new([bins + 1], self.dtype)


@kernel("histogram.bins_tensor")
def histogram_bins_tensor(
    on: Target, self: Tensor, bins: Tensor, weight: Tensor | None, density: bool
) -> tuple[Spec, ...]:
    return histogram(on, self, _bin_count(self, bins), _GIVEN, weight, density)


def _require_coordinates(x: Tensor, counts: Ints) -> None:
    require_min_ndim(x, 2)
    require(
        same(x.shape[-1], len(counts)), lambda: f"needs bins for each of {x.shape[-1]} coordinates, got {len(counts)}"
    )


@kernel("_histogramdd_from_bin_cts")
def histogramdd_from_bin_cts(
    on: Target, self: Tensor, bins: Ints, range: _Range, weight: Tensor | None, density: bool
) -> Spec:
    _require_coordinates(self, bins)
    _require_measurable(self, range)
    require_kernel_for(self, FLOATS)
    _require_points(self, bins, range, weight, self.shape[:-1])
    return new(bins, self.dtype)


@kernel("_histogramdd_from_bin_tensors")
def histogramdd_from_bin_tensors(
    on: Target, self: Tensor, bins: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Spec:
    return histogramdd_from_bin_cts(
        on, self, [_bin_count(self, each) for each in bins], _GIVEN * len(bins), weight, density
    )


@kernel("_histogramdd_bin_edges")
def histogramdd_bin_edges(
    on: Target, self: Tensor, bins: Ints, range: _Range, weight: Tensor | None, density: bool
) -> list[Spec]:
    _require_coordinates(self, bins)
    _require_measurable(self, range)
    require_kernel_for(self, NUMBERS)
    _require_points(self, [count + 2 for count in bins], range, None, None)
    return [new([count + 1], self.dtype) for count in bins]
