"""Clamps, selection and tests of single values."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from fakekernels.rules.checks import require, require_all_fit, require_dtype, require_kernel_for
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, REALS, Scalar, common_dtype, real_part
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, computed_in, iterate, promoted
from fakekernels.rules.results import Spec, converted, like, spec_of
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorCompare.cpp", CPU | CUDA)


def _clamped(on: Target, x: Tensor, *limits: Scalar) -> Spec:
    given = [limit for limit in limits if limit is not None]
    require(bool(given), lambda: "needs min or max")
    dtype = common_dtype(on, (x, *given))
    require_kernel_for(dtype, REALS)
    if not any(limit != limit for limit in given if type(limit) is float):  # A NaN limit fills the result instead.
        require_all_fit(given, dtype)
    return computed_in(on, [x], dtype)


@kernel("clamp", out=ITERATES_UNCAST)
def clamp(on: Target, self: Tensor, min: Scalar | None, max: Scalar | None) -> Spec:
    return _clamped(on, self, min, max)


@kernel("clamp_min", out=ITERATES_UNCAST)
def clamp_min(on: Target, self: Tensor, min: Scalar) -> Spec:
    return _clamped(on, self, min)


@kernel("clamp_max", out=ITERATES_UNCAST)
def clamp_max(on: Target, self: Tensor, max: Scalar) -> Spec:
    return _clamped(on, self, max)


@kernel("clamp.Tensor", out=ITERATES)
def clamp_tensor(on: Target, self: Tensor, min: Tensor | None, max: Tensor | None) -> Spec:
    given = [limit for limit in (min, max) if limit is not None]
    require(bool(given), lambda: "needs min or max")
    return promoted(on, self, *given, built_for=REALS if len(given) == 2 else REALS | BOOL)


@kernel("clamp_min.Tensor", out=ITERATES)
def clamp_min_tensor(on: Target, self: Tensor, min: Tensor) -> Spec:
    return promoted(on, self, min, built_for=REALS | BOOL)


@kernel("clamp_max.Tensor", out=ITERATES)
def clamp_max_tensor(on: Target, self: Tensor, max: Tensor) -> Spec:
    return promoted(on, self, max, built_for=REALS | BOOL)


@kernel("where.self", out=ITERATES_UNCAST)
def where(on: Target, condition: Tensor, self: Tensor, other: Tensor) -> Spec:
    require_dtype(condition, {torch.bool, torch.uint8}, "condition")
    dtype = common_dtype(on, (self, other))
    return iterate([converted(condition, torch.bool), converted(self, dtype), converted(other, dtype)], dtype)


@kernel("isnan")
def isnan(on: Target, self: Tensor) -> Spec:
    return iterate([self], torch.bool)


@kernel("isinf")
def isinf(on: Target, self: Tensor) -> Spec:
    if self.dtype not in INEXACT:
        return like(self, torch.bool)
    part = spec_of(self)
    if self.is_complex():
        part = Spec(self.shape, [2 * stride for stride in self.stride()], real_part(self.dtype))
    return iterate([iterate([part], part.dtype), math.inf], torch.bool)
