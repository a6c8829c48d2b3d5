"""Looking values up among others."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import all_same, any_unbacked, hint, hints, is_empty
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_choice,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import REALS, common_dtype
from fakekernels.rules.results import Spec, contiguous_like, converted, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorCompare.cpp, Bucketization.cpp", CPU | CUDA)

_FEWEST_TO_SORT = 10


@kernel("isin.Tensor_Scalar")
def isin_tensor_scalar(on: Target, elements: Tensor, test_element: Any, assume_unique: bool, invert: bool) -> Spec:
    require_dtype(elements, REALS)
    return contiguous_like(elements, torch.bool)


@kernel("isin.Tensor_Tensor")
def isin(on: Target, elements: Tensor, test_elements: Tensor, assume_unique: bool, invert: bool) -> Spec:
    require_dtype(test_elements, REALS, "test_elements")
    return isin_tensor_scalar(on, elements, test_elements, assume_unique, invert)


@kernel("isin.Scalar_Tensor")
def isin_scalar_tensor(on: Target, element: Any, test_elements: Tensor, assume_unique: bool, invert: bool) -> Spec:
    require_dtype(test_elements, REALS)
    flat = converted(test_elements, common_dtype(on, (element, test_elements)))
    sizes, count = hints(flat.sizes), test_elements.numel()
    if not any_unbacked(*flat.sizes) and view_strides(sizes, hints(flat.strides), [hint(count)]) is None:
        is_taken = (count >= _FEWEST_TO_SORT) | (count <= 1)
        require(is_taken, lambda: f"so few test elements must be viewable as a vector: {flat.strides}")
    return new((), torch.bool)


@kernel("bucketize.Tensor", "bucketize.Scalar")
def bucketize(on: Target, self: Any, boundaries: Tensor, out_int32: bool, right: bool) -> Spec:
    require_ndim(boundaries, [1], "boundaries")
    sizes = self.shape if isinstance(self, Tensor) else ()
    if not is_empty(sizes):
        require_kernel_for(common_dtype(on, (self, boundaries)), REALS)
    return new(sizes, torch.int32 if out_int32 else torch.int64)


@kernel("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    on: Target,
    sorted_sequence: Tensor,
    self: Any,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Spec:
    require_choice(side, (None, "right") if right else (None, "left", "right"), "side")
    require_min_ndim(sorted_sequence, 1, "sorted_sequence")
    sizes = self.shape if isinstance(self, Tensor) else ()
    if sorted_sequence.ndim > 1:
        fits = all_same(sizes[:-1], sorted_sequence.shape[:-1])
        require(fits, lambda: f"values of sizes {list(sizes)} do not fit sequences of {shape(sorted_sequence)}")
    if sorter is not None:
        require_sizes(sorter, sorted_sequence.shape, "sorter")
        require_dtype(sorter, {torch.int64}, "sorter")
    if not is_empty(sizes):
        require_kernel_for(common_dtype(on, (self, sorted_sequence)), REALS)
    return new(sizes, torch.int32 if out_int32 else torch.int64)
