"""Arithmetic on two or three operands, with checks or steps of its own."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import is_empty
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_fits,
    require_kernel_for,
    require_of_device,
    require_same_dtype,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import (
    BOOL,
    COMPLEX_HALF,
    COMPLEX_HALVES,
    FLOATS,
    FULL_FLOATS,
    HALVES,
    INDICES,
    INEXACT,
    INTS,
    MODELLED,
    NUMBERS,
    REALS,
    Scalar,
    accumulator,
    can_cast,
    common_dtype,
    complex_form,
    dtype_of_number,
)
from fakekernels.rules.elementwise import (
    ITERATES,
    ITERATES_UNCAST,
    computed_in,
    iterate,
    promoted,
    uniform,
    written_over,
)
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec, contiguous_like, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "BinaryOps.cpp", CPU | CUDA)


def _is_integer(number: Scalar) -> bool:
    return isinstance(number, (int, torch.SymInt, torch.SymBool))


def _scaled_sum(on: Target, one: Tensor | Scalar, other: Tensor | Scalar, alpha: Scalar) -> Spec:
    result = promoted(on, one, other)
    if type(alpha) is not int or alpha != 1:
        is_allowed = result.dtype == torch.bool if isinstance(alpha, bool) else _is_integer(alpha)
        is_allowed |= not isinstance(alpha, bool) and can_cast(dtype_of_number(on, alpha), result.dtype)
        require(is_allowed, lambda: f"alpha {alpha} is of the wrong kind for a result of {result.dtype}")
        require_fits(alpha, result.dtype, "alpha")
    return result


@kernel("add.Tensor", "add.Scalar", out=ITERATES)
def add(on: Target, self: Tensor | Scalar, other: Tensor | Scalar, alpha: Scalar) -> Spec:
    return _scaled_sum(on, self, other, alpha)


@kernel("_add_relu.Tensor", "_add_relu.Scalar", devices=CPU, out=ITERATES)
def add_relu(on: Target, self: Tensor, other: Tensor | Scalar, alpha: Scalar) -> Spec:
    require_dtype(self, INDICES | FULL_FLOATS | {torch.int8, torch.int16})
    result = promoted(on, self, other, built_for=FULL_FLOATS | INTS - {torch.uint8})
    require_fits(alpha, result.dtype, "alpha")
    return result


@kernel("sub.Tensor", "sub.Scalar", out=ITERATES)
def sub(on: Target, self: Tensor | Scalar, other: Tensor | Scalar, alpha: Scalar) -> Spec:
    has_bool = any(common_dtype(on, [operand]) == torch.bool for operand in (self, other))
    require(not has_bool, lambda: "cannot subtract with a bool operand; use logical_xor or logical_not")
    return _scaled_sum(on, self, other, alpha)


@kernel("rsub.Tensor", "rsub.Scalar")
def rsub(on: Target, self: Tensor, other: Tensor | Scalar, alpha: Scalar) -> Spec:
    return sub(on, other, self, alpha)


@kernel("floor_divide", "floor_divide.Scalar", out=ITERATES)
@kernel("fmod.Tensor", "fmod.Scalar", "remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", out=ITERATES)
def floor_divide(on: Target, self: Tensor | Scalar, other: Tensor | Scalar) -> Spec:
    result = promoted(on, self, other, built_for=REALS)
    if type(other) in (int, bool) and result.dtype in INTS and not on.is_cuda and not is_empty(result.sizes):
        require_of_device(bool(other), lambda: "ZeroDivisionError")
    return result


@kernel("div.Tensor_mode", out=ITERATES._replace(name="out_mode"))
@kernel("div.Scalar_mode")
def div_mode(on: Target, self: Tensor | Scalar, other: Tensor | Scalar, rounding_mode: str | None) -> Spec:
    require(
        rounding_mode in (None, "trunc", "floor"),
        lambda: f"rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}",
    )
    if rounding_mode:
        return floor_divide(on, self, other)
    return promoted(on, self, other, built_for=INEXACT, to_float=True)


@kernel("pow.Tensor_Tensor", out=ITERATES, source="Pow.cpp")
def pow_tensor_tensor(on: Target, self: Tensor, exponent: Tensor) -> Spec:
    return promoted(on, self, exponent, built_for=NUMBERS)


@kernel("pow.Tensor_Scalar", out=ITERATES, source="Pow.cpp")
def pow_tensor_scalar(on: Target, self: Tensor, exponent: Scalar) -> Spec:
    if self.dtype not in INEXACT and isinstance(exponent, (int, torch.SymInt)):
        require(exponent >= 0, lambda: f"integers cannot be raised to {exponent}")
    dtype = common_dtype(on, (self, exponent))
    if dtype in COMPLEX_HALVES:  # The exponents 0 and 1 need only a fill or a copy.
        require_kernel_for(dtype, COMPLEX_HALVES if exponent == 1 else COMPLEX_HALF if exponent == 0 else NUMBERS)
    if dtype in INTS or dtype in HALVES:
        require_fits(exponent, dtype, "exponent")
    return computed_in(on, [self], dtype)


@kernel("pow.Scalar", out=Out(casts=True), source="Pow.cpp")
def pow_scalar(on: Target, self: Scalar, exponent: Tensor) -> Spec:
    dtype = common_dtype(on, (self, exponent))
    if type(self) not in (int, bool) or self != 1:
        require_kernel_for(dtype, NUMBERS | COMPLEX_HALF if type(self) is complex and self == 1 else NUMBERS)
    return contiguous_like(exponent, dtype)


@kernel("lerp.Scalar", "lerp.Tensor", out=ITERATES, source="Lerp.cpp")
def lerp(on: Target, self: Tensor, end: Tensor, weight: Tensor | Scalar) -> Spec:
    require_same_dtype(self, end)
    if not isinstance(weight, Tensor):
        require_fits(weight, accumulator(self.dtype), "weight")
        return promoted(on, self, end, built_for=INEXACT)
    if weight.ndim:
        require_same_dtype(self, weight)
    return promoted(on, self, end, weight, built_for=INEXACT)


@kernel("addcmul", out=ITERATES, source="PointwiseOps.cpp")
def addcmul(on: Target, self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Spec:
    result = promoted(on, self, tensor1, tensor2, built_for=NUMBERS | COMPLEX_HALF)
    require_fits(value, torch.int64 if on.is_cuda and result.dtype in INTS else accumulator(result.dtype))
    return result


@kernel("addcdiv", out=ITERATES, source="PointwiseOps.cpp")
def addcdiv(on: Target, self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Spec:
    require(tensor1.dtype in INEXACT or tensor2.dtype in INEXACT, lambda: "cannot divide integers by integers")
    require_kernel_for(common_dtype(on, (self, tensor1, tensor2)), NUMBERS)
    return addcmul(on, self, tensor1, tensor2, value)


@kernel("heaviside", out=ITERATES_UNCAST)
def heaviside(on: Target, self: Tensor, values: Tensor) -> Spec:
    return uniform(self, values, built_for=REALS | BOOL)


@kernel("complex", out=ITERATES_UNCAST, dtypes=MODELLED | COMPLEX_HALF, source="TensorFactories.cpp")
def complex_(on: Target, real: Tensor, imag: Tensor) -> Spec:
    require_dtype(real, FULL_FLOATS | {torch.float16})
    return uniform(real, imag)._replace(dtype=complex_form(real.dtype))


@kernel("polar", out=ITERATES_UNCAST, dtypes=MODELLED | COMPLEX_HALF, source="TensorFactories.cpp")
def polar(on: Target, abs: Tensor, angle: Tensor) -> Spec:
    if on.release < versions.POLAR_TAKES_HALF:
        require_kernel_for(abs, FULL_FLOATS)
    return complex_(on, abs, angle)


def _shifts_bits(x: Tensor, exponent: Tensor) -> bool:
    return x.dtype in FLOATS and exponent.dtype in INTS | BOOL


def _ldexp_out(on: Target, self: Tensor, other: Tensor) -> Spec:
    if _shifts_bits(self, other):
        require_kernel_for(other, on.either(cpu=INTS, cuda=INTS | BOOL))
        return iterate([self, other], self.dtype)
    if self.dtype == torch.float32 or self.dtype not in INEXACT:
        return promoted(on, self, pow_scalar(on, 2.0, other))
    powers = promoted(on, new((), self.dtype), other)
    require_kernel_for(powers, NUMBERS)
    return promoted(on, self, powers)


@kernel("ldexp.Tensor", out=ITERATES._replace(rule=_ldexp_out))
def ldexp(on: Target, self: Tensor, other: Tensor) -> Spec:
    result = _ldexp_out(on, self, other)
    return written_over(like(self), result) if _shifts_bits(self, other) else result
