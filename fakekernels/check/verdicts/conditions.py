"""Calls on which the real kernel is no judge: it touches memory unchecked, or data alone decides what it does."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fakekernels.check.inputs.variants import overlaps_itself
from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.cases import Case
from fakekernels.kernels.catalogue import rule_for
from fakekernels.layouts.dense import is_channels_last, is_row_major
from fakekernels.schemas import find_overload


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


def _any_overlaps(*args: Any) -> bool:
    return any(overlaps_itself(each) for each in args if isinstance(each, TensorMeta))


def _formats_differ(grad: Any, x: Any, weight: Any, *rest: Any) -> bool:
    return not any(
        all(is_in(each.sizes, each.strides) for each in (x, weight)) for is_in in (is_row_major, is_channels_last)
    )


def _statistics_are_negated(*args: Any) -> bool:
    return any(each is not None and each.neg for each in args[3:5])


def _library_decides(
    x: Any, weight: Any, bias: Any, steps: Any, padding: Any, dilation: Any, transposed: bool, *rest: Any
) -> bool:
    is_thin = transposed and 1 in x.sizes[2:] and any(padding)
    return is_thin or (bias is not None and bias.dtype != x.dtype)


def _is_not_contiguous(x: Any, *rest: Any) -> bool:
    return not is_row_major(x.sizes, x.strides)


def _indices_overlap(*args: Any) -> bool:
    return overlaps_itself(args[4])


def _dtypes_differ(x: Any, other: Any, *rest: Any) -> bool:
    return isinstance(other, TensorMeta) and torch.promote_types(x.dtype, other.dtype) != x.dtype


def _planes_differ(grad: Any, x: Any) -> bool:
    return len(grad.sizes) == len(x.sizes) and grad.sizes[:-2] != x.sizes[:-2]


UNDEFINED = (
    Undefined(("_adaptive_avg_pool2d_backward",), "it writes as many planes as the gradient has", _planes_differ),
    Undefined(("_add_relu_",), "it swaps the C++ handle of its target for a promoted temporary", _dtypes_differ),
    Undefined(("_fft_c2c", "_fft_r2c"), "dims index C++ arrays unchecked", _fft_dims_are_wrong),
    Undefined(("_fft_c2r",), "dims and the output length reach the FFT library unchecked", _spectrum_does_not_fit),
    Undefined(("_cholesky_solve_helper",), "LAPACK gets the sizes unchecked", _helper_sizes_differ),
    Undefined(
        ("_embedding_bag", "_embedding_bag_forward_only"),
        "with include_last_offset, indices past the last offset are summed beyond the result",
        _last_offset_may_be_short,
    ),
    Undefined(("_linear_pointwise", "gelu_backward"), "oneDNN cannot describe overlapping memory", _any_overlaps),
    Undefined(("_slow_conv2d_backward",), "it needs input and weight dense and in one format", _formats_differ),
    Undefined(("native_batch_norm",), "it updates a copy of lazily negated statistics", _statistics_are_negated),
    Undefined(
        ("convolution",),
        "oneDNN takes a bias of another dtype, or an empty transposed result, on some processors and thread counts",
        _library_decides,
    ),
    Undefined(("_reshape_alias", "_reshape_alias_copy"), "it trusts the strides that it is given", _is_not_contiguous),
    Undefined(
        ("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
        "indices are read as if contiguous",
        _indices_overlap,
    ),
)
_BY_OPERATOR = {operator: entry for entry in UNDEFINED for operator in entry.operators}


def is_undefined(call: Call) -> bool:
    if torch.Tag.inplace_view in call.overload.tags and any(meta.conj or meta.neg for meta in call.tensors[:1]):
        return True  # A fallback above every kernel, fake or real, changes a resolved copy and writes it back.
    entry = _BY_OPERATOR.get(call.op.split(".")[1])
    return entry is not None and entry.applies(*call.args)


# These expect arguments that a wrapper has checked or a forward has saved, and index one by the sizes of another.
_TRUSTING = re.compile(
    r"batch_norm|_backward|binary_cross_entropy|fractional_max_pool|_weight_norm|_fake_quant|fq_helper"
    r"|_multi_head|_encoder_layer|_masked_softmax|segment_reduce|_rescale_qkv|_trilinear"
)


def takes_probe_on_trust(case: Case, real: Outcome) -> bool:
    """Whether a fake may refuse this deliberately inconsistent call although the real kernel runs it."""
    has_negative_size = any(size < 0 for each in real.outputs for size in getattr(each, "sizes", ()))
    return case.is_probe and (has_negative_size or _TRUSTING.search(case.call.op) is not None)


# Here one argument encodes the sizes of another, such as a packed weight or a workspace, and nothing compares them.
_RIGID = re.compile(
    r"mkldnn|_mkl_|4bit|int4pack|_reshape_alias|_fused_(adam|adagrad|sgd)|slow_conv|_embedding_bag_.*backward"
    r"|_jvp|_cumm.._helper|_linear_combination|pool3d_backward.grad_input|_cdist_backward"
    r"|unfold_backward|_learnable.*backward"
)


def is_rigid(op: str) -> bool:
    """Whether an operator is tried in other layouts only, and not in other sizes or in error probes."""
    return _RIGID.search(op) is not None


_REFUSALS_OF_VALUES = re.compile(
    "to sum to data.size|allocated size does not match|`zero_point` must be between|pivots passed to lu_unpack"
)


def only_data_decides(call: Call, real: Outcome) -> bool:
    """Outcomes that depend on data in a way that filling the inputs with zeros or ones does not show."""
    if real.error:
        return _REFUSALS_OF_VALUES.search(real.error.message) is not None
    if call.op in ("aten.masked_select.out", "aten.repeat_interleave.Tensor_out", "aten.bincount.out"):
        return real.outputs[0].sizes == (0,) == call.kwargs["out"].sizes  # Left alone, whatever its stride.
    if not call.op.startswith("aten.linalg_lstsq."):
        return False
    # A batch with a matrix of deficient rank has no residuals: even their number of dims depends on data.
    *batch, rows, columns = call.args[0].sizes
    by_svd = call.kwargs.get("driver") in ("gelsd", "gelss")
    return by_svd and (bool(batch) or "residuals" in call.kwargs) and rows > columns and real.outputs[1].sizes == (0,)


def data_outgrows_out(call: Call, real: Outcome) -> bool:
    """Whether an out tensor that is not empty was resized to what data decided."""
    rule = rule_for(call.op, "cpu")
    if rule is None or torch.Tag.dynamic_output_shape not in find_overload(rule.base).tags:
        return False
    return any(old.sizes not in ((0,), new.sizes) for old, new in zip(call.tensors, real.inputs_after, strict=False))
