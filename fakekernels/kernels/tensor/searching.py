"""Looking values up among others. Mirrors TensorCompare.cpp and Bucketization.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import any_unbacked, hint, hints, is_empty
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import require, require_dtype, require_kernel_for, require_ndim
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import REALS, common_dtype
from fakekernels.rules.results import Spec, contiguous_like, converted, new

_FEWEST_TO_SORT = 10


@kernel("isin.Tensor_Scalar")
def is_in(x: Tensor, value: Any, unique: bool, invert: bool) -> Spec:
    require_dtype(x, REALS)
    return contiguous_like(x, torch.bool)


@kernel("isin.Tensor_Tensor")
def is_among(x: Tensor, candidates: Tensor, unique: bool, invert: bool) -> Spec:
    require_dtype(candidates, REALS, "test_elements")
    return is_in(x, candidates, unique, invert)


@kernel("isin.Scalar_Tensor")
def number_is_in(value: Any, candidates: Tensor, unique: bool, invert: bool) -> Spec:
    require_dtype(candidates, REALS)
    flat = converted(candidates, common_dtype((value, candidates)))
    sizes, count = hints(flat.sizes), candidates.numel()
    if not any_unbacked(*flat.sizes) and view_strides(sizes, hints(flat.strides), [hint(count)]) is None:
        is_taken = (count >= _FEWEST_TO_SORT) | (count <= 1)
        require(is_taken, lambda: f"so few test elements must be viewable as a vector: {flat.strides}")
    return new((), torch.bool)


@kernel("bucketize.Tensor", "bucketize.Scalar")
def bucketize(x: Any, boundaries: Tensor, as_int32: bool, right: bool) -> Spec:
    require_ndim(boundaries, [1], "boundaries")
    sizes = x.shape if isinstance(x, Tensor) else ()
    if not is_empty(sizes):
        require_kernel_for(common_dtype((x, boundaries)), REALS)
    return new(sizes, torch.int32 if as_int32 else torch.int64)
