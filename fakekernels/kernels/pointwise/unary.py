"""Operators on one tensor, with checks or steps of their own."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.rules.checks import require, require_dtype, require_kernel_for, require_writable
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import (
    ARITHMETIC,
    BOOL,
    FLOATS,
    HALVES,
    INEXACT,
    MODELLED,
    NUMBERS,
    REALS,
    at_least_float,
    real_part,
)
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, iterate, promoted
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, contiguous_like, like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "UnaryOps.cpp", CPU | CUDA)


def _abs_out(on: Target, self: Tensor) -> Spec:
    return contiguous_like(self, real_part(self.dtype)) if self.is_complex() else abs_(on, self)


@kernel("abs", out=ITERATES._replace(rule=_abs_out), in_place=False)
def abs_(on: Target, self: Tensor) -> Spec:
    require_kernel_for(self, on.either(cpu=NUMBERS, cuda=MODELLED))
    return like(self, real_part(self.dtype)) if self.is_complex() else iterate([self], self.dtype)


@kernel("abs_")
def abs_in_place(on: Target, self: Tensor) -> Tensor:
    require_kernel_for(self, on.either(cpu=REALS, cuda=REALS | BOOL))
    require_writable(self)
    return self


@kernel("angle", out=ITERATES)
def angle(on: Target, self: Tensor) -> Spec:
    if on.is_cuda and on.release < versions.CUDA_ANGLE_TAKES_HALVES:
        require_kernel_for(self, MODELLED - HALVES)
    return contiguous_like(self, real_part(self.dtype)) if self.is_complex() else promoted(on, self, to_float=True)


@kernel("round.decimals", out=ITERATES_UNCAST)
def round_decimals(on: Target, self: Tensor, decimals: int) -> Spec:
    return promoted(on, self, built_for=FLOATS)


@kernel("logit", out=ITERATES)
def logit(on: Target, self: Tensor, eps: float | None) -> Spec:
    return promoted(on, self, built_for=FLOATS, to_float=True)


@kernel("polygamma", out=ITERATES, in_place=False)
def polygamma(on: Target, n: int, self: Tensor) -> Spec:
    require(n >= 0, lambda: f"the order cannot be negative, got {n}")
    return promoted(on, self, built_for=FLOATS, to_float=True)


@kernel("mvlgamma", out=Out(contiguous=True, casts=True))
def mvlgamma(on: Target, self: Tensor, p: int) -> Spec:
    require_dtype(self, REALS)
    require(p >= 1, lambda: f"p must be at least 1, got {p}")
    return contiguous_like(self, at_least_float(on, self.dtype))


def _deg2rad_out(on: Target, self: Tensor) -> Spec:
    require_dtype(self, REALS | BOOL)
    return promoted(on, self, 1.0)


@kernel("deg2rad", "rad2deg", out=ITERATES._replace(rule=_deg2rad_out))
def deg2rad(on: Target, self: Tensor) -> Spec:
    return like(self, _deg2rad_out(on, self).dtype)


def _nan_to_num_out(on: Target, self: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Spec:
    return iterate([self], self.dtype) if self.dtype in INEXACT else contiguous_like(self)


@kernel("nan_to_num", out=ITERATES_UNCAST._replace(rule=_nan_to_num_out))
def nan_to_num(on: Target, self: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Spec:
    return like(self)


@kernel("_conj_physical", dtypes=ARITHMETIC)
def conj_physical(on: Target, self: Tensor) -> Spec:
    return like(self)


@kernel("conj_physical.out")
def conj_physical_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> Tensor | Resized:
    return into(out[0], iterate([self], self.dtype))


def _frexp_out(on: Target, self: Tensor) -> tuple[Spec, Spec]:
    require_dtype(self, FLOATS)
    return iterate([self], self.dtype), iterate([self], torch.int32)


@kernel("frexp.Tensor", out=Out(rule=_frexp_out))
def frexp(on: Target, self: Tensor) -> tuple[Spec, Spec]:
    require_dtype(self, FLOATS)
    return like(self), like(self, torch.int32)
