"""Losses over class indices. Mirrors LossNLL.cpp, LossNLL2d.cpp, LossMultiMargin.cpp and LossCTC.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.nn.losses import NONE, reduced
from fakekernels.layouts.symbolic import Int, Ints, has_elements, hint, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_ndim,
    require_numel,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, INDICES, INTS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Spec, contiguous_like, is_contiguous, like, new, unbacked_size

_Scalar = Any


def _require_class_weights(x: Tensor, weight: Tensor | None, classes: Int) -> None:
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, weight)
    require_numel(weight, classes, "weight")


def _per_sample_sizes(x: Tensor, target: Tensor, weight: Tensor | None) -> Ints:
    require_ndim(x, (1, 2))
    require_ndim(target, (0, 1), "target")
    require_dtype(target, {torch.int64, torch.uint8}, "target")
    if x.ndim == 2:
        require_sizes(target, x.shape[:1], "target")
    else:
        require_numel(target, 1, "target")
    _require_class_weights(x, weight, x.shape[-1])
    return x.shape[:-1]


def _require_loss_gradient(grad: Tensor, x: Tensor, sizes: Ints, reduction: int) -> None:
    require_same_dtype(x, grad)
    if reduction == NONE and sizes:
        require_sizes(grad, sizes, "the gradient")
    else:
        require_ndim(grad, (0, 1), "the gradient")
        require_numel(grad, 1, "the gradient")


@kernel("nll_loss_forward", out=Out("output"))
def nll(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Int) -> tuple[Spec, ...]:
    sizes = _per_sample_sizes(x, target, weight)
    if weight is not None:
        require_ndim(weight, (0, 1), "weight")
    return reduced(new(sizes, x.dtype), reduction), new((), x.dtype)


@kernel("nll_loss_backward")
def nll_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: Int, total: Tensor
) -> Spec:
    _require_loss_gradient(grad, x, _per_sample_sizes(x, target, weight), reduction)
    require_numel(total, 1, "total_weight")
    if reduction != NONE or x.ndim == 1:
        require_same_dtype(x, total)
    return contiguous_like(x)


def _per_pixel_sizes(x: Tensor, target: Tensor, weight: Tensor | None) -> Ints:
    require_ndim(x, (4,))
    require_sizes(target, [x.shape[0], *x.shape[2:]], "target")
    require_dtype(target, {torch.int64}, "target")
    _require_class_weights(x, weight, x.shape[1])
    return target.shape


@kernel("nll_loss2d_forward", out=Out("output"))
def nll_2d(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Int) -> tuple[Spec, ...]:
    return reduced(new(_per_pixel_sizes(x, target, weight), x.dtype), reduction), new((), x.dtype)


def _nll_2d_gradient(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: Int, total: Tensor
) -> Spec:
    _require_loss_gradient(grad, x, _per_pixel_sizes(x, target, weight), reduction)
    require_numel(total, 1, "total_weight")
    if reduction != NONE:
        require_same_dtype(x, total)
    return contiguous_like(x)


@kernel("nll_loss2d_backward", out=Out(must_be_contiguous=True, rule=_nll_2d_gradient))
def nll_2d_backward(grad: Tensor, x: Tensor, *args: Any) -> Spec:
    _nll_2d_gradient(grad, x, *args)
    result = like(x)
    require_of_device(is_contiguous(result), lambda: f"the input must be contiguous, got strides {x.stride()}")
    return result


def _require_scores(x: Tensor, target: Tensor) -> None:
    require(x.ndim <= 2 and has_elements(x.shape[-1:]), lambda: f"needs a vector or matrix of scores, got {shape(x)}")
    if not is_empty(x.shape):
        require_kernel_for(x, FULL_FLOATS)
        require_dtype(target, {torch.int64}, "target")


@kernel("multi_margin_loss")
def multi_margin(x: Tensor, target: Tensor, power: _Scalar, margin: _Scalar, weight: Any, reduction: int) -> Spec:
    require(1 <= power < 3, lambda: f"p must be 1 or 2, got {power}")
    _require_scores(x, target)
    require_ndim(target, (0, 1), "target")
    require_numel(target, x.shape[0] if x.ndim == 2 else 1, "target")
    if weight is not None:
        require_ndim(weight, (0, 1), "weight")
        _require_class_weights(x, weight, x.shape[-1] if x.ndim else 1)
    return reduced(new(target.shape, x.dtype), reduction)


@kernel("multi_margin_loss_backward", out=Out(must_be_contiguous=True))
def multi_margin_backward(grad: Tensor, x: Tensor, *args: Any) -> Spec:
    _require_loss_gradient(grad, x, multi_margin(x, *args).sizes, args[-1])
    return contiguous_like(x)


@kernel("multilabel_margin_loss_forward", out=None)
def multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Spec, ...]:
    _require_scores(x, target)
    if x.ndim == 2:
        require_sizes(target, x.shape, "target")
    else:
        require_ndim(target, (0, 1), "target")
        require_numel(target, x.numel(), "target")
    return reduced(new(x.shape[:-1], x.dtype), reduction), contiguous_like(target, x.dtype)


@kernel("multilabel_margin_loss_forward.output")
def multilabel_margin_out(*args: Any, out: Sequence[Tensor]) -> tuple[Any, ...]:
    loss, flags = multilabel_margin(*args)
    return into(out[0], loss), into(out[1], flags, Out(must_be_contiguous=True))


@kernel("multilabel_margin_loss_backward", out=Out(must_be_contiguous=True))
def multilabel_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, flags: Tensor) -> Spec:
    loss, _ = multilabel_margin(x, target, reduction)
    require_sizes(flags, target.shape, "is_target")
    if not is_empty(x.shape):
        require_same_dtype(x, flags)
        _require_loss_gradient(grad, x, loss.sizes, reduction)
    return contiguous_like(x)


def _require_sequences(scores: Tensor, targets: Tensor, lengths: Sequence[Any], blank: int) -> None:
    require_ndim(scores, (3,), "log_probs")
    require(has_elements(scores.shape), lambda: f"log_probs cannot be empty, got {shape(scores)}")
    require_kernel_for(scores, FULL_FLOATS)
    require_ndim(targets, (1, 2), "targets")
    require_dtype(targets, INDICES, "targets")
    has_rows = targets.ndim == 1 or same(targets.shape[0], scores.shape[1])
    require(has_rows, lambda: f"needs one row of targets a sequence, got {shape(targets)}")
    require((blank >= 0) & (blank < scores.shape[2]), lambda: f"blank {blank} is no class of {shape(scores)}")
    for each in lengths:
        if isinstance(each, Tensor):
            require_dtype(each, INTS, "lengths")
        count = each.numel() if isinstance(each, Tensor) else len(each)
        require(same(count, scores.shape[1]), lambda: f"needs one length for each of {scores.shape[1]} sequences")


def _ctc_results(scores: Tensor, states: Int) -> tuple[Spec, ...]:
    steps, batch, _ = scores.shape
    return new([batch], scores.dtype), new([batch, steps, states], scores.dtype)


@kernel("_ctc_loss")
def ctc(
    scores: Tensor, targets: Tensor, steps: Ints, lengths: Ints, blank: int, zero_infinity: bool
) -> tuple[Spec, ...]:
    _require_sequences(scores, targets, (steps, lengths), blank)
    require(min(*steps, *lengths) >= 0, lambda: f"lengths cannot be negative, got {steps} and {lengths}")
    require(max(steps) <= scores.shape[0], lambda: f"input lengths {steps} exceed log_probs of {shape(scores)}")
    fits = same(targets.shape[0], sum(lengths)) if targets.ndim == 1 else targets.shape[1] >= max(lengths)
    require(fits, lambda: f"target lengths {lengths} do not fit targets of {shape(targets)}")
    return _ctc_results(scores, 2 * max(lengths) + 1)


@kernel("_ctc_loss.Tensor")
def ctc_of_tensors(
    scores: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int, _: bool
) -> tuple[Spec, ...]:
    _require_sequences(scores, targets, (steps, lengths), blank)
    # `ctc_loss` drops the second result, so Dynamo never sees where the symbol comes from.
    return _ctc_results(scores, unbacked_size(torch.ops.aten._ctc_loss.Tensor, may_be_dropped=True))


@kernel("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_backward(
    grad: Tensor,
    scores: Tensor,
    targets: Tensor,
    steps: Any,
    lengths: Any,
    loss: Tensor,
    paths: Tensor,
    blank: int,
    _: bool,
) -> Spec:
    if scores.ndim != 3 or hint(scores.shape[1]):
        _require_sequences(scores, targets, [each for each in (steps, lengths) if isinstance(each, Tensor)], blank)
    require_same_dtype(scores, grad, loss, paths)
    for each in (grad, loss):
        require_ndim(each, [1], "the loss and its gradient")
    require_ndim(paths, [3], "log_alpha")
    return contiguous_like(scores)
