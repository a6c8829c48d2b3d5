"""The connectionist temporal classification loss."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fakekernels.layouts.symbolic import Int, Ints, has_elements, hint, same
from fakekernels.rules.checks import require, require_dtype, require_kernel_for, require_ndim, require_same_dtype, shape
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FULL_FLOATS, INDICES, INTS
from fakekernels.rules.results import Spec, contiguous_like, new, unbacked_size
from fakekernels.target import Target

kernel = Family(__name__, "LossCTC.cpp")


def _require_sequences(scores: Tensor, targets: Tensor, lengths: Sequence[Ints | Tensor], blank: int) -> None:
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
def ctc_loss(
    on: Target,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints,
    target_lengths: Ints,
    blank: int,
    zero_infinity: bool,
) -> tuple[Spec, ...]:
    steps, lengths = input_lengths, target_lengths
    _require_sequences(log_probs, targets, (steps, lengths), blank)
    require(min(*steps, *lengths) >= 0, lambda: f"lengths cannot be negative, got {steps} and {lengths}")
    require(max(steps) <= log_probs.shape[0], lambda: f"input lengths {steps} exceed log_probs of {shape(log_probs)}")
    fits = same(targets.shape[0], sum(lengths)) if targets.ndim == 1 else targets.shape[1] >= max(lengths)
    require(fits, lambda: f"target lengths {lengths} do not fit targets of {shape(targets)}")
    return _ctc_results(log_probs, 2 * max(lengths) + 1)


@kernel("_ctc_loss.Tensor")
def ctc_loss_tensor(
    on: Target,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    zero_infinity: bool,
) -> tuple[Spec, ...]:
    _require_sequences(log_probs, targets, (input_lengths, target_lengths), blank)
    # `torch.ctc_loss` drops the second result, so Dynamo never sees where the symbol comes from.
    return _ctc_results(log_probs, unbacked_size("aten._ctc_loss.Tensor", may_be_dropped=True))


@kernel("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_loss_backward(
    on: Target,
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints | Tensor,
    target_lengths: Ints | Tensor,
    neg_log_likelihood: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool,
) -> Spec:
    if log_probs.ndim != 3 or hint(log_probs.shape[1]):
        lengths = [each for each in (input_lengths, target_lengths) if isinstance(each, Tensor)]
        _require_sequences(log_probs, targets, lengths, blank)
    require_same_dtype(log_probs, grad, neg_log_likelihood, log_alpha)
    for each in (grad, neg_log_likelihood):
        require_ndim(each, [1], "the loss and its gradient")
    require_ndim(log_alpha, [3], "log_alpha")
    return contiguous_like(log_probs)
