"""Calls whose outcome the real kernel leaves undefined. It cannot judge them, so variants and probes avoid them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fakekernels.check.calls import Call


class Undefined(NamedTuple):
    operators: tuple[str, ...]
    reason: str
    applies: Callable[..., bool]  # Takes the call's positional arguments.


def _fft_dims_are_wrong(x: Any, dims: list[int], *rest: Any) -> bool:
    return len(set(dims)) != len(dims) or not all(0 <= dim < len(x.sizes) for dim in dims)


def _helper_sizes_differ(b: Any, factor: Any, *rest: Any) -> bool:
    return len(b.sizes) < 2 or factor.sizes != (*b.sizes[:-1], b.sizes[-2])


UNDEFINED = (
    Undefined(("_fft_c2c", "_fft_r2c", "_fft_c2r"), "dims index C++ arrays unchecked", _fft_dims_are_wrong),
    Undefined(("_cholesky_solve_helper",), "LAPACK gets the sizes unchecked", _helper_sizes_differ),
)
_BY_OPERATOR = {operator: entry for entry in UNDEFINED for operator in entry.operators}


def is_undefined(call: Call) -> bool:
    entry = _BY_OPERATOR.get(call.op.split(".")[1])
    return entry is not None and entry.applies(*call.args)
