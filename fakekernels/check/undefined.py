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


def _spectrum_does_not_fit(x: Any, dims: list[int], normalization: int, length: int) -> bool:
    return _fft_dims_are_wrong(x, dims) or (bool(dims) and x.sizes[dims[-1]] not in (length // 2 + 1, length))


def _helper_sizes_differ(b: Any, factor: Any, *rest: Any) -> bool:
    return len(b.sizes) < 2 or factor.sizes != (*b.sizes[:-1], b.sizes[-2])


def _last_offset_may_be_short(weight: Any, indices: Any, offsets: Any, *options: Any) -> bool:
    return options[4:5] == (True,) and (indices.numel < 2 or offsets.numel < 2)


def _indices_overlap(*args: Any) -> bool:
    return overlaps_itself(args[4])


UNDEFINED = (
    Undefined(("_fft_c2c", "_fft_r2c"), "dims index C++ arrays unchecked", _fft_dims_are_wrong),
    Undefined(("_fft_c2r",), "dims and the output length reach the FFT library unchecked", _spectrum_does_not_fit),
    Undefined(("_cholesky_solve_helper",), "LAPACK gets the sizes unchecked", _helper_sizes_differ),
    Undefined(
        ("_embedding_bag", "_embedding_bag_forward_only"),
        "with include_last_offset, indices past the last offset are summed beyond the result",
        _last_offset_may_be_short,
    ),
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
_TRUSTING = re.compile(r"batch_norm|_backward|binary_cross_entropy|fractional_max_pool|_weight_norm|_fake_quant|fq_helper|_cumm.._helper|_multi_head|_encoder_layer|slow_conv|_linear_combination|_jvp|_masked_softmax|_rescale_qkv")


def takes_probe_on_trust(case: Case) -> bool:
    """Whether a fake may refuse this deliberately inconsistent call although the real kernel runs it."""
    return case.variant in PROBES and _TRUSTING.search(case.call.op) is not None


# Here one argument encodes the sizes of another, such as a packed weight or a workspace, and nothing compares them.
_RIGID = re.compile(r"mkldnn|_mkl_|4bit|int4pack|_reshape_alias|_fused_(adam|adagrad|sgd)|slow_conv|_embedding_bag_.*backward")


def is_rigid(op: str) -> bool:
    """Whether an operator is tried in other layouts only, and not in other sizes or in error probes."""
    return _RIGID.search(op) is not None
