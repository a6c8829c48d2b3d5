"""Elementwise operators with checks or steps of their own. Mirrors BinaryOps.cpp and UnaryOps.cpp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import is_empty
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_dtype,
    require_fits,
    require_kernel_for,
    require_of_device,
    require_same_dtype,
)
from fakekernels.rules.define import kernel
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
    accumulator,
    at_least_float,
    can_cast,
    common_dtype,
    complex_form,
    dtype_of_number,
    real_part,
)
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, iterate, promoted, uniform, written_over
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Spec, contiguous_like, converted, like, new

_Scalar = Any


def _is_integer(number: _Scalar) -> bool:
    return isinstance(number, (int, torch.SymInt, torch.SymBool))


def _scaled_sum(one: Any, other: Any, alpha: _Scalar) -> Spec:
    result = promoted(one, other)
    if type(alpha) is not int or alpha != 1:
        is_allowed = result.dtype == torch.bool if isinstance(alpha, bool) else _is_integer(alpha)
        is_allowed |= not isinstance(alpha, bool) and can_cast(dtype_of_number(alpha), result.dtype)
        require(is_allowed, lambda: f"alpha {alpha} is of the wrong kind for a result of {result.dtype}")
        require_fits(alpha, result.dtype, "alpha")
    return result


@kernel("add.Tensor", "add.Scalar", out=ITERATES)
def add(x: Any, other: Any, alpha: _Scalar) -> Spec:
    return _scaled_sum(x, other, alpha)


@kernel("_add_relu.Tensor", "_add_relu.Scalar", out=ITERATES)
def add_relu(x: Tensor, other: Any, alpha: _Scalar) -> Spec:
    require_dtype(x, INDICES | FULL_FLOATS | {torch.int8, torch.int16})
    result = promoted(x, other, built_for=FULL_FLOATS | INTS - {torch.uint8})
    require_fits(alpha, result.dtype, "alpha")
    return result


@kernel("sub.Tensor", "sub.Scalar", out=ITERATES)
def subtract(x: Any, other: Any, alpha: _Scalar) -> Spec:
    has_bool = any(common_dtype([operand]) == torch.bool for operand in (x, other))
    require(not has_bool, lambda: "cannot subtract with a bool operand; use logical_xor or logical_not")
    return _scaled_sum(x, other, alpha)


@kernel("rsub.Tensor", "rsub.Scalar")
def subtract_from(x: Tensor, other: Any, alpha: _Scalar) -> Spec:
    return subtract(other, x, alpha)


@kernel("floor_divide", "floor_divide.Scalar", out=ITERATES)
@kernel("fmod.Tensor", "fmod.Scalar", "remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", out=ITERATES)
def divide_with_rounding(x: Any, divisor: Any) -> Spec:
    result = promoted(x, divisor, built_for=REALS)
    if type(divisor) in (int, bool) and result.dtype in INTS and not is_empty(result.sizes):
        require_of_device(divisor != 0, lambda: "ZeroDivisionError")
    return result


@kernel("div.Tensor_mode", out=ITERATES._replace(name="out_mode"))
@kernel("div.Scalar_mode")
def divide(x: Any, divisor: Any, mode: str | None) -> Spec:
    require(mode in (None, "trunc", "floor"), lambda: f"rounding_mode must be None, 'trunc' or 'floor', got {mode!r}")
    return divide_with_rounding(x, divisor) if mode else promoted(x, divisor, built_for=INEXACT, to_float=True)


@kernel("pow.Tensor_Scalar", out=ITERATES)
def power(base: Tensor, exponent: _Scalar) -> Spec:
    if base.dtype not in INEXACT and isinstance(exponent, (int, torch.SymInt)):
        require(exponent >= 0, lambda: f"integers cannot be raised to {exponent}")
    dtype = common_dtype((base, exponent))
    if dtype in COMPLEX_HALVES:  # The exponents 0 and 1 need only a fill or a copy.
        require_kernel_for(dtype, COMPLEX_HALVES if exponent == 1 else COMPLEX_HALF if exponent == 0 else NUMBERS)
    if dtype in INTS or dtype in HALVES:
        require_fits(exponent, dtype, "exponent")
    return iterate([base], dtype, dtype)


@kernel("pow.Scalar", out=Out(casts=True))
def power_of_number(base: _Scalar, exponent: Tensor) -> Spec:
    dtype = common_dtype((base, exponent))
    if type(base) not in (int, bool) or base != 1:
        require_kernel_for(dtype, NUMBERS | COMPLEX_HALF if type(base) is complex and base == 1 else NUMBERS)
    return contiguous_like(exponent, dtype)


@kernel("clamp", "clamp_min", "clamp_max", out=ITERATES_UNCAST)
def clamp(x: Tensor, *limits: _Scalar) -> Spec:
    given = [limit for limit in limits if limit is not None]
    require(bool(given), lambda: "needs min or max")
    dtype = common_dtype((x, *given))
    require_kernel_for(dtype, REALS)
    if not any(limit != limit for limit in given if type(limit) is float):  # A NaN limit fills the result instead.
        require_all_fit(given, dtype)
    return iterate([x], dtype, dtype)


@kernel("clamp.Tensor", out=ITERATES)
def clamp_between(x: Tensor, low: Tensor | None, high: Tensor | None) -> Spec:
    given = [limit for limit in (low, high) if limit is not None]
    require(bool(given), lambda: "needs min or max")
    return promoted(x, *given, built_for=REALS if len(given) == 2 else REALS | BOOL)


@kernel("where.self", out=ITERATES_UNCAST)
def where(condition: Tensor, x: Tensor, other: Tensor) -> Spec:
    require_dtype(condition, {torch.bool, torch.uint8}, "condition")
    dtype = common_dtype((x, other))
    return iterate([converted(condition, torch.bool), converted(x, dtype), converted(other, dtype)], dtype)


@kernel("lerp.Scalar", "lerp.Tensor", out=ITERATES)
def lerp(x: Tensor, end: Tensor, weight: Any) -> Spec:
    require_same_dtype(x, end)
    if not isinstance(weight, Tensor):
        require_fits(weight, accumulator(x.dtype), "weight")
        return promoted(x, end, built_for=INEXACT)
    if weight.ndim:
        require_same_dtype(x, weight)
    return promoted(x, end, weight, built_for=INEXACT)


@kernel("addcmul", out=ITERATES)
def add_product(x: Tensor, one: Tensor, other: Tensor, value: _Scalar) -> Spec:
    result = promoted(x, one, other, built_for=NUMBERS | COMPLEX_HALF)
    require_fits(value, accumulator(result.dtype))
    return result


@kernel("addcdiv", out=ITERATES)
def add_quotient(x: Tensor, dividend: Tensor, divisor: Tensor, value: _Scalar) -> Spec:
    require(dividend.dtype in INEXACT or divisor.dtype in INEXACT, lambda: "cannot divide integers by integers")
    require_kernel_for(common_dtype((x, dividend, divisor)), NUMBERS)
    return add_product(x, dividend, divisor, value)


@kernel("heaviside", out=ITERATES_UNCAST)
def heaviside(x: Tensor, values: Tensor) -> Spec:
    return uniform(x, values, built_for=REALS | BOOL)


@kernel("complex", out=ITERATES_UNCAST, dtypes=MODELLED | COMPLEX_HALF)
def complex_from_parts(one: Tensor, other: Tensor) -> Spec:
    require_dtype(one, FULL_FLOATS | {torch.float16})
    return uniform(one, other)._replace(dtype=complex_form(one.dtype))


@kernel("polar", out=ITERATES_UNCAST, dtypes=MODELLED | COMPLEX_HALF)
def polar(magnitude: Tensor, phase: Tensor) -> Spec:
    if versions.TORCH < versions.POLAR_TAKES_HALF:
        require_kernel_for(magnitude, FULL_FLOATS)
    return complex_from_parts(magnitude, phase)


def _absolute_into(x: Tensor) -> Spec:
    return contiguous_like(x, real_part(x.dtype)) if x.is_complex() else absolute(x)


@kernel("abs", out=ITERATES._replace(rule=_absolute_into), in_place=False)
def absolute(x: Tensor) -> Spec:
    require_kernel_for(x, NUMBERS)
    return like(x, real_part(x.dtype)) if x.is_complex() else iterate([x], x.dtype)


@kernel("angle", out=ITERATES)
def angle(x: Tensor) -> Spec:
    return contiguous_like(x, real_part(x.dtype)) if x.is_complex() else promoted(x, to_float=True)


@kernel("logit", out=ITERATES)
def logit(x: Tensor, eps: float | None) -> Spec:
    return promoted(x, built_for=FLOATS, to_float=True)


@kernel("polygamma", out=ITERATES, in_place=False)
def polygamma(order: int, x: Tensor) -> Spec:
    require(order >= 0, lambda: f"the order cannot be negative, got {order}")
    return promoted(x, built_for=FLOATS, to_float=True)


@kernel("mvlgamma", out=Out(contiguous=True, casts=True))
def multivariate_log_gamma(x: Tensor, order: int) -> Spec:
    require_dtype(x, REALS)
    require(order >= 1, lambda: f"p must be at least 1, got {order}")
    return contiguous_like(x, at_least_float(x.dtype))


def _scaled(x: Tensor) -> Spec:
    require_dtype(x, REALS | BOOL)
    return promoted(x, 1.0)


@kernel("deg2rad", "rad2deg", out=ITERATES._replace(rule=_scaled))
def convert_angle(x: Tensor) -> Spec:
    return like(x, _scaled(x).dtype)


def _replaced(x: Tensor, *replacements: float | None) -> Spec:
    return iterate([x], x.dtype) if x.dtype in INEXACT else contiguous_like(x)


@kernel("nan_to_num", out=ITERATES_UNCAST._replace(rule=_replaced))
@kernel("_conj_physical")
def preserving(x: Tensor, *options: Any) -> Spec:
    return like(x)


@kernel("conj_physical.out")
def conjugate_into(x: Tensor, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], iterate([x], x.dtype))


def _mantissa_and_exponent(x: Tensor) -> tuple[Spec, Spec]:
    require_dtype(x, FLOATS)
    return iterate([x], x.dtype), iterate([x], torch.int32)


@kernel("frexp.Tensor", out=Out(rule=_mantissa_and_exponent))
def frexp(x: Tensor) -> tuple[Spec, Spec]:
    require_dtype(x, FLOATS)
    return like(x), like(x, torch.int32)


def _shifts_bits(x: Tensor, exponent: Tensor) -> bool:
    return x.dtype in FLOATS and exponent.dtype in INTS | BOOL


def _ldexp_into(x: Tensor, exponent: Tensor) -> Spec:
    if _shifts_bits(x, exponent):
        require_kernel_for(exponent, INTS)
        return iterate([x, exponent], x.dtype)
    if x.dtype == torch.float32 or x.dtype not in INEXACT:
        return promoted(x, power_of_number(2.0, exponent))
    powers = promoted(new((), x.dtype), exponent)
    require_kernel_for(powers, NUMBERS)
    return promoted(x, powers)


@kernel("ldexp.Tensor", out=ITERATES._replace(rule=_ldexp_into))
def ldexp(x: Tensor, exponent: Tensor) -> Spec:
    result = _ldexp_into(x, exponent)
    return written_over(like(x), result) if _shifts_bits(x, exponent) else result


@kernel("isnan")
def is_nan(x: Tensor) -> Spec:
    return iterate([x], torch.bool)


@kernel("isinf")
def is_infinite(x: Tensor) -> Spec:
    if x.dtype not in INEXACT:
        return like(x, torch.bool)
    if x.is_complex():
        x = Spec(x.shape, [2 * stride for stride in x.stride()], real_part(x.dtype))  # type: ignore[assignment]
    return iterate([iterate([x], x.dtype), math.inf], torch.bool)
