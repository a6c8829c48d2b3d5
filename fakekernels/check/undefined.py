"""Calls on which the real kernel is no judge, because it reads or writes memory unchecked."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from fakekernels.check.calls import Call
from fakekernels.check.cases import Case
from fakekernels.check.probes import PROBES
from fakekernels.check.variants import overlaps_itself


class Undefined(NamedTuple):
    operators: tuple[str, ...]
    reason: str
    applies: Callable[..., bool]  # Takes the call's positional arguments.


def _fft_dims_are_wrong(x: Any, dims: list[int], *rest: Any) -> bool:
    return len(set(dims)) != len(dims) or not all(0 <= dim < len(x.sizes) for dim in dims)


def _helper_sizes_differ(b: Any, factor: Any, *rest: Any) -> bool:
    return len(b.sizes) < 2 or factor.sizes != (*b.sizes[:-1], b.sizes[-2])


def _indices_overlap(*args: Any) -> bool:
    return overlaps_itself(args[4])


UNDEFINED = (
    Undefined(("_fft_c2c", "_fft_r2c", "_fft_c2r"), "dims index C++ arrays unchecked", _fft_dims_are_wrong),
    Undefined(("_cholesky_solve_helper",), "LAPACK gets the sizes unchecked", _helper_sizes_differ),
    Undefined(
        ("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
        "indices are read as if contiguous",
        _indices_overlap,
    ),
)
_BY_OPERATOR = {operator: entry for entry in UNDEFINED for operator in entry.operators}


def is_undefined(call: Call) -> bool:
    entry = _BY_OPERATOR.get(call.op.split(".")[1])
    return entry is not None and entry.applies(*call.args)


# These expect arguments that a wrapper has checked or a forward has saved, and index one by the sizes of another.
_TRUSTING = re.compile(r"batch_norm|_backward|binary_cross_entropy|fractional_max_pool|_weight_norm|_fake_quant|fq_helper")


def takes_probe_on_trust(case: Case) -> bool:
    """Whether a fake may refuse this deliberately inconsistent call although the real kernel runs it."""
    return case.variant in PROBES and _TRUSTING.search(case.call.op) is not None
