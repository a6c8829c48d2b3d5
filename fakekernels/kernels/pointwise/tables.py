"""Elementwise operators that differ only in their dtypes, as tables. Mirrors UnaryOps.cpp and BinaryOps.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from fakekernels.rules.define import kernel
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
)
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, promoted
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec

_BINARY = ("Tensor", "Scalar")
_BITWISE = (*_BINARY, "Scalar_Tensor")
_SPECIAL = ("default", "x_scalar", "n_scalar")
_ORDERED = REALS | BOOL


def _table(
    names: str,
    built_for: DTypes,
    operands: int = 1,
    *,
    overloads: Sequence[str] = ("default",),
    to_float: bool = False,
    result: torch.dtype | None = None,
    out: Out = ITERATES,
) -> None:
    """The first `operands` arguments are iterated over; the kernel is built for their common dtype, or refuses."""

    def rule(*args: Any) -> Spec:
        spec = promoted(*args[:operands], built_for=built_for, to_float=to_float)
        return spec if result is None else Spec(spec.sizes, spec.strides, result)

    kernel(*(f"{name}.{overload}" for name in names.split() for overload in overloads), out=out)(rule)


def _special(names: str) -> str:
    return " ".join(f"special_{name}" for name in names.split())


_table("acos acosh asin asinh atan atanh cos cosh sin sinc sinh tan tanh", INEXACT, to_float=True)
_table("exp exp2 expm1 log log10 log1p log2 reciprocal rsqrt sigmoid sqrt", INEXACT, to_float=True)
_table("digamma erf erfc erfinv i0 lgamma", FLOATS, to_float=True)
_table(_special("entr i0e i1 i1e"), FLOATS, to_float=True)
_table(_special("airy_ai erfcx log_ndtr ndtri spherical_bessel_j0"), FULL_FLOATS, to_float=True)
_table(
    _special("bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1"),
    FULL_FLOATS,
    to_float=True,
)
_table(_special("modified_bessel_k0 modified_bessel_k1"), FULL_FLOATS, to_float=True)
_table(_special("scaled_modified_bessel_k0 scaled_modified_bessel_k1"), FULL_FLOATS, to_float=True)
_table("ceil floor round trunc", REALS, out=ITERATES_UNCAST)
_table("frac", FLOATS, out=ITERATES_UNCAST)
_table("round", FLOATS, overloads=["decimals"], out=ITERATES_UNCAST)
_table("neg", NUMBERS, out=ITERATES_UNCAST)
_table("sign", _ORDERED, out=ITERATES_UNCAST)
_table("sgn", MODELLED, out=ITERATES_UNCAST)
_table("bitwise_not", INTS | BOOL, out=ITERATES_UNCAST)
_table("logical_not", MODELLED, result=torch.bool)
_table("signbit isneginf isposinf", _ORDERED, result=torch.bool, out=ITERATES_UNCAST)

_table("mul", ARITHMETIC, 2, overloads=_BINARY)
_table("div", INEXACT, 2, overloads=_BINARY, to_float=True)
_table("atan2", FLOATS, 2, to_float=True)
_table("copysign", FLOATS, 2, overloads=_BINARY, to_float=True)
_table("xlogy", FLOATS, 2, overloads=["Tensor"], to_float=True, out=ITERATES._replace(name="OutTensor"))
_table("xlogy", FLOATS, 2, overloads=["Scalar_Self"], to_float=True, out=ITERATES._replace(name="OutScalar_Self"))
_table("xlogy", FLOATS, 2, overloads=["Scalar_Other"], to_float=True, out=ITERATES._replace(name="OutScalar_Other"))
_table("special_xlog1py", FLOATS, 2, overloads=("default", "self_scalar", "other_scalar"), to_float=True)
_table("special_zeta", FULL_FLOATS, 2, overloads=("default", "self_scalar", "other_scalar"), to_float=True)
for _kind in "tuvw":
    _names = _special(f"chebyshev_polynomial_{_kind} shifted_chebyshev_polynomial_{_kind}")
    _table(_names, FULL_FLOATS, 2, overloads=_SPECIAL, to_float=True)
_table(_special("hermite_polynomial_h hermite_polynomial_he"), FULL_FLOATS, 2, overloads=_SPECIAL, to_float=True)
_table(_special("laguerre_polynomial_l legendre_polynomial_p"), FULL_FLOATS, 2, overloads=_SPECIAL, to_float=True)
_table("hypot igamma igammac logaddexp2 nextafter", FLOATS, 2)
_table("logaddexp", INEXACT, 2)
_table("fmax fmin maximum minimum", _ORDERED, 2)
_table("clamp_max clamp_min", _ORDERED, 2, overloads=["Tensor"])
_table("pow", NUMBERS, 2, overloads=["Tensor_Tensor"])
_table("gcd lcm", INTS, 2)
_table("bitwise_and bitwise_or bitwise_xor", INTS | BOOL, 2, overloads=_BITWISE)
_table("bitwise_left_shift bitwise_right_shift", INTS, 2, overloads=("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
_table("__lshift__ __rshift__", INTS, 2, overloads=_BINARY)
_table("eq ne", MODELLED | COMPLEX_HALVES, 2, overloads=_BINARY, result=torch.bool)
_table("ge gt le lt", _ORDERED, 2, overloads=_BINARY, result=torch.bool)
_table("logical_and logical_or logical_xor", MODELLED, 2, result=torch.bool)

_table("hardsigmoid_backward hardswish_backward logit_backward", FLOATS, 2)
_table("sigmoid_backward silu_backward tanh_backward", INEXACT, 2)
_table("hardsigmoid hardswish mish", FLOATS, out=ITERATES_UNCAST)
_table("silu", INEXACT, out=ITERATES_UNCAST)
