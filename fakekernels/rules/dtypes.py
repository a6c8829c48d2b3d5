"""The sets of dtypes that kernels are built for, and type promotion."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch

from fakekernels.compat import DisableTorchDispatch
from fakekernels.target import Target

DTypes = frozenset[torch.dtype]
Scalar = Any  # A Python number or a symbolic one.

BOOL = frozenset({torch.bool})
INTS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
INDICES = frozenset({torch.int32, torch.int64})
HALVES = frozenset({torch.float16, torch.bfloat16})
FULL_FLOATS = frozenset({torch.float32, torch.float64})
COMPLEX = frozenset({torch.complex64, torch.complex128})
FLOATS = HALVES | FULL_FLOATS
INEXACT = FLOATS | COMPLEX
LAPACK = FULL_FLOATS | COMPLEX
REALS = INTS | FLOATS
NUMBERS = REALS | COMPLEX
# Kernels gain other dtypes (float8, uint16, complex32) with every release, so calls on those go to stock.
MODELLED = NUMBERS | BOOL
# What a half tensor and a complex number promote to. Few kernels are built for them.
COMPLEX_HALF = frozenset({torch.complex32})
COMPLEX_HALVES = frozenset(dtype.to_complex() for dtype in HALVES) - COMPLEX
ARITHMETIC = MODELLED | COMPLEX_HALF

_REAL_PARTS = {torch.complex32: torch.float16, torch.complex64: torch.float32, torch.complex128: torch.float64}
_COMPLEX_FORMS = {real: whole for whole, real in _REAL_PARTS.items()} | {torch.bfloat16: torch.complex64}


def real_part(dtype: torch.dtype) -> torch.dtype:
    return _REAL_PARTS.get(dtype, dtype)


def complex_form(dtype: torch.dtype) -> torch.dtype:
    return _COMPLEX_FORMS.get(dtype, dtype)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALVES else dtype


def at_least_float(on: Target, dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point or dtype.is_complex else on.default_dtype


def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    return _category(source) <= _category(target)


def dtype_of_number(on: Target, number: Any) -> torch.dtype:
    if isinstance(number, (bool, torch.SymBool)):
        return torch.bool
    if isinstance(number, (int, torch.SymInt)):
        return torch.int64
    return complex_form(on.default_dtype) if isinstance(number, complex) else on.default_dtype


@functools.cache
def _promote(one: torch.dtype | None, other: torch.dtype) -> torch.dtype:
    if one is None or one == other:
        return other
    with DisableTorchDispatch():
        return torch.promote_types(one, other)


def _outrank(stronger: torch.dtype | None, weaker: torch.dtype | None) -> torch.dtype | None:
    """The weaker kind of operand has a say only if it is of a higher category."""
    if stronger is None or weaker is None:
        return stronger or weaker
    if _category(weaker) <= _category(stronger):
        return stronger
    return stronger.to_complex() if stronger.is_floating_point else weaker


def common_dtype(on: Target, operands: Iterable[Any]) -> torch.dtype:
    """`torch.result_type` over tensors, specs and numbers. Tensors with dims outrank the others."""
    with_dims = without_dims = numbers = None
    for operand in operands:
        if not isinstance(operand, (torch.Tensor, tuple)):
            numbers = _promote(numbers, dtype_of_number(on, operand))
        elif operand.ndim if isinstance(operand, torch.Tensor) else operand[0]:
            with_dims = _promote(with_dims, operand.dtype)  # type: ignore[union-attr]
        else:
            without_dims = _promote(without_dims, operand.dtype)  # type: ignore[union-attr]
    result = _outrank(with_dims, _outrank(without_dims, numbers))
    assert result is not None
    return result
