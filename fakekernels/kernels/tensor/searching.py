"""Looking values up among others."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import any_unbacked, hint, hints, is_empty
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import require, require_dtype, require_kernel_for, require_ndim
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import REALS, common_dtype
from fakekernels.rules.results import Spec, contiguous_like, converted, new
from fakekernels.target import Target

kernel = Family(__name__, "TensorCompare.cpp, Bucketization.cpp")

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
