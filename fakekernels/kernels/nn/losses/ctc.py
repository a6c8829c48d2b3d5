"""The connectionist temporal classification loss."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, Ints, has_elements, is_empty, same, surely
from fakekernels.rules.checks import require, require_dtype, require_kernel_for, require_ndim, require_same_dtype, shape
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FULL_FLOATS, INDICES, INTS
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import Defer, Spec, contiguous_like, is_contiguous, new, unbacked_size
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "LossCTC.cpp", CPU | CUDA)

_CUDNN = "cudnn/LossCTC.cpp"
_CUDNN_LENGTH = 256  # Its targets must be shorter.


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


@kernel("_ctc_loss.Tensor", reads_cpu_tensors=True)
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


@kernel("_ctc_loss_backward", "_ctc_loss_backward.Tensor", reads_cpu_tensors=True)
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
    if log_probs.ndim != 3 or not is_empty(log_probs.shape[1:] if on.is_cuda else log_probs.shape[1:2]):
        lengths = [each for each in (input_lengths, target_lengths) if isinstance(each, Tensor)]
        _require_sequences(log_probs, targets, lengths, blank)
    require_same_dtype(log_probs, grad, neg_log_likelihood, log_alpha)
    for each in (grad, neg_log_likelihood):
        require_ndim(each, [1], "the loss and its gradient")
    require_ndim(log_alpha, [3], "log_alpha")
    return contiguous_like(log_probs)


def _suits_cudnn(on: Target, scores: Tensor, targets: Tensor, blank: int, device: str) -> bool:
    has_targets = targets.ndim == 1 and targets.dtype == torch.int32 and targets.device.type == device
    return on.cudnn and blank == 0 and scores.ndim == 3 and scores.dtype == torch.float32 and has_targets


@kernel("_use_cudnn_ctc_loss", devices=CUDA, source=_CUDNN, not_compiled=UNTRIED_ON_A_GPU, reads_cpu_tensors=True)
def use_cudnn_ctc_loss(
    on: Target, log_probs: Tensor, targets: Tensor, input_lengths: Ints, target_lengths: Ints, blank: int
) -> bool:
    if not _suits_cudnn(on, log_probs, targets, blank, "cpu") or not is_contiguous(targets):
        return False
    are_short = all(
        length < _CUDNN_LENGTH and length <= steps for length, steps in zip(target_lengths, input_lengths, strict=False)
    )
    return are_short and all(surely(steps == log_probs.shape[0]) for steps in input_lengths)


@kernel(
    "_use_cudnn_ctc_loss.Tensor", devices=CUDA, source=_CUDNN, not_compiled=UNTRIED_ON_A_GPU, reads_cpu_tensors=True
)
def use_cudnn_ctc_loss_tensor(
    on: Target, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> bool | Defer:
    return Defer("the lengths are data") if _suits_cudnn(on, log_probs, targets, blank, targets.device.type) else False


@kernel(
    "_use_miopen_ctc_loss",
    "_use_miopen_ctc_loss.Tensor",
    devices=CUDA,
    source="miopen/LossCTC_miopen.cpp",
    not_compiled=UNTRIED_ON_A_GPU,
    reads_cpu_tensors=True,
)
def use_miopen_ctc_loss(
    on: Target,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints | Tensor,
    target_lengths: Ints | Tensor,
    blank: int,
) -> bool:
    return False


@kernel(
    "_cudnn_ctc_loss",
    "_cudnn_ctc_loss.Tensor",
    devices=CUDA,
    source=_CUDNN,
    not_compiled=UNTRIED_ON_A_GPU,
    reads_cpu_tensors=True,
)
def cudnn_ctc_loss(
    on: Target,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints | Tensor,
    target_lengths: Ints | Tensor,
    blank: int,
    deterministic: bool,
    zero_infinity: bool,
) -> tuple[Spec, Spec]:
    require_ndim(log_probs, [3], "log_probs")
    require(has_elements(log_probs.shape), lambda: f"log_probs cannot be empty, got {shape(log_probs)}")
    require_dtype(log_probs, {torch.float32}, "log_probs")
    require_ndim(targets, [1], "targets")
    require_dtype(targets, {torch.int32}, "targets")
    require(is_contiguous(targets), lambda: "targets must be contiguous")
    require(blank == 0, lambda: f"blank must be 0, got {blank}")
    for each in (input_lengths, target_lengths):
        if not isinstance(each, Tensor):
            require(same(len(each), log_probs.shape[1]), lambda: f"needs one length a sequence of {shape(log_probs)}")
    return new(log_probs.shape[1:2], log_probs.dtype), contiguous_like(log_probs)
