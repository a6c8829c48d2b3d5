"""Elementwise operators that differ only in their dtypes, as tables.

Each kernel is built for the common dtype of its operands, or refuses the call.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import (
    ARITHMETIC,
    BOOL,
    COMPLEX_HALVES,
    FLOATS,
    FULL_FLOATS,
    INEXACT,
    INTS,
    MODELLED,
    NUMBERS,
    REALS,
    DTypes,
    Scalar,
)
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, promoted
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec
from fakekernels.target import CPU, CUDA, Devices, Target

kernel = Family(__name__, "UnaryOps.cpp, BinaryOps.cpp", CPU | CUDA)

_TENSOR_OR_SCALAR = ("Tensor", "Scalar")
_EITHER_SCALAR = ("default", "self_scalar", "other_scalar")
_ORDERED = REALS | BOOL


def _unary(
    built_for: DTypes,
    *ops: str,
    to_float: bool = False,
    result: torch.dtype | None = None,
    out: Out = ITERATES,
    source: str = "UnaryOps.cpp",
) -> None:
    @kernel(*ops, out=out, source=source)
    def unary(on: Target, self: Tensor) -> Spec:
        spec = promoted(on, self, built_for=built_for, to_float=to_float)
        return spec if result is None else Spec(spec.sizes, spec.strides, result)


def _functions_of_x(*ops: str) -> None:
    @kernel(*ops, out=ITERATES, source="UnaryOps.cpp")
    def function_of_x(on: Target, x: Tensor) -> Spec:
        return promoted(on, x, built_for=FULL_FLOATS, to_float=True)


def _binary(
    built_for: DTypes,
    *ops: str,
    overloads: Sequence[str] = ("default",),
    to_float: bool = False,
    result: torch.dtype | None = None,
    out: Out = ITERATES,
    devices: Devices | None = None,
) -> None:
    @kernel(*_each_overload(ops, overloads), devices=devices, out=out, source="BinaryOps.cpp")
    def binary(on: Target, self: Tensor | Scalar, other: Tensor | Scalar) -> Spec:
        spec = promoted(on, self, other, built_for=built_for, to_float=to_float)
        return spec if result is None else Spec(spec.sizes, spec.strides, result)


def _polynomials(*ops: str) -> None:
    @kernel(*_each_overload(ops, ("default", "x_scalar", "n_scalar")), out=ITERATES, source="BinaryOps.cpp")
    def polynomial(on: Target, x: Tensor | Scalar, n: Tensor | Scalar) -> Spec:
        return promoted(on, x, n, built_for=FULL_FLOATS, to_float=True)


def _each_overload(ops: Sequence[str], overloads: Sequence[str]) -> list[str]:
    return [f"{op}.{overload}" for op in ops for overload in overloads]


_unary(INEXACT, "acos", "asin", "atan", "cos", "sin", "sinc", "tan", to_float=True)
_unary(INEXACT, "acosh", "asinh", "atanh", "cosh", "sinh", "tanh", to_float=True)
_unary(INEXACT, "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", to_float=True)
_unary(INEXACT, "reciprocal", "rsqrt", "sigmoid", "sqrt", to_float=True)
_unary(FLOATS, "digamma", "erf", "erfc", "erfinv", "i0", "lgamma", to_float=True)
_unary(FLOATS, "special_entr", "special_i0e", "special_i1", "special_i1e", to_float=True)
_unary(FULL_FLOATS, "special_erfcx", "special_log_ndtr", "special_ndtri", to_float=True)
_unary(FULL_FLOATS, "special_bessel_j0", "special_bessel_j1", "special_bessel_y0", "special_bessel_y1", to_float=True)
_unary(FULL_FLOATS, "special_modified_bessel_i0", "special_modified_bessel_i1", to_float=True)
_unary(FULL_FLOATS, "special_modified_bessel_k0", "special_modified_bessel_k1", to_float=True)
_unary(REALS, "ceil", "floor", "round", "trunc", out=ITERATES_UNCAST)
_unary(FLOATS, "frac", out=ITERATES_UNCAST)
_unary(NUMBERS, "neg", out=ITERATES_UNCAST)
_unary(_ORDERED, "sign", out=ITERATES_UNCAST)
_unary(MODELLED, "sgn", out=ITERATES_UNCAST)
_unary(INTS | BOOL, "bitwise_not", out=ITERATES_UNCAST)
_unary(MODELLED, "logical_not", result=torch.bool)
_unary(_ORDERED, "signbit", result=torch.bool, out=ITERATES_UNCAST)
_unary(_ORDERED, "isneginf", "isposinf", result=torch.bool, out=ITERATES_UNCAST, source="TensorCompare.cpp")
_unary(FLOATS, "hardsigmoid", "hardswish", "mish", out=ITERATES_UNCAST, source="Activation.cpp")
_unary(INEXACT, "silu", out=ITERATES_UNCAST, source="Activation.cpp")

_functions_of_x("special_airy_ai", "special_spherical_bessel_j0")
_functions_of_x("special_scaled_modified_bessel_k0", "special_scaled_modified_bessel_k1")

_binary(ARITHMETIC, "mul", overloads=_TENSOR_OR_SCALAR)
_binary(INEXACT, "div", overloads=_TENSOR_OR_SCALAR, to_float=True)
_binary(FLOATS, "atan2", to_float=True)
_binary(FLOATS, "copysign", overloads=_TENSOR_OR_SCALAR, to_float=True)
_binary(FLOATS, "xlogy", overloads=["Tensor"], to_float=True, out=ITERATES._replace(name="OutTensor"))
_binary(FLOATS, "xlogy", overloads=["Scalar_Self"], to_float=True, out=ITERATES._replace(name="OutScalar_Self"))
_binary(FLOATS, "xlogy", overloads=["Scalar_Other"], to_float=True, out=ITERATES._replace(name="OutScalar_Other"))
_binary(FLOATS, "special_xlog1py", overloads=_EITHER_SCALAR, to_float=True)
_binary(FULL_FLOATS, "special_zeta", overloads=_EITHER_SCALAR, to_float=True)
_binary(FLOATS, "hypot", "logaddexp2", "nextafter")
_binary(FLOATS, "igamma", "igammac", devices=CPU)
_binary(FULL_FLOATS, "igamma", "igammac", devices=CUDA)
_binary(INEXACT, "logaddexp")
_binary(_ORDERED, "fmax", "fmin", "maximum", "minimum")
_binary(INTS, "gcd", "lcm")
_binary(INTS | BOOL, "bitwise_and", "bitwise_or", "bitwise_xor", overloads=("Tensor", "Scalar", "Scalar_Tensor"))
_binary(INTS, "bitwise_left_shift", "bitwise_right_shift", overloads=("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
_binary(INTS, "__lshift__", "__rshift__", overloads=_TENSOR_OR_SCALAR)
_binary(MODELLED | COMPLEX_HALVES, "eq", "ne", overloads=_TENSOR_OR_SCALAR, result=torch.bool)
_binary(_ORDERED, "ge", "gt", "le", "lt", overloads=_TENSOR_OR_SCALAR, result=torch.bool)
_binary(MODELLED, "logical_and", "logical_or", "logical_xor", result=torch.bool)

_polynomials("special_chebyshev_polynomial_t", "special_shifted_chebyshev_polynomial_t")
_polynomials("special_chebyshev_polynomial_u", "special_shifted_chebyshev_polynomial_u")
_polynomials("special_chebyshev_polynomial_v", "special_shifted_chebyshev_polynomial_v")
_polynomials("special_chebyshev_polynomial_w", "special_shifted_chebyshev_polynomial_w")
_polynomials("special_hermite_polynomial_h", "special_hermite_polynomial_he")
_polynomials("special_laguerre_polynomial_l", "special_legendre_polynomial_p")
