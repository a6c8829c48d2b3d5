"""Losses over class indices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.losses.elementwise import NONE, reduced
from fakekernels.layouts.symbolic import Int, Ints, has_elements, is_empty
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
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, contiguous_like, is_contiguous, like, new, nothing
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "LossNLL.cpp", CPU | CUDA)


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
        with unchecked():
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
def nll_loss_forward(
    on: Target, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Int
) -> tuple[Spec, ...]:
    if self.ndim == 1:
        require_numel(target, 1, "target")
    sizes = _per_sample_sizes(self, target, weight)
    if weight is not None:
        require_ndim(weight, (0, 1), "weight")
    return reduced(new(sizes, self.dtype), reduction), new((), self.dtype)


@kernel("nll_loss_backward")
def nll_loss_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Tensor,
) -> Spec:
    _require_loss_gradient(grad_output, self, _per_sample_sizes(self, target, weight), reduction)
    require_numel(total_weight, 1, "total_weight")
    if reduction != NONE or self.ndim == 1:
        require_same_dtype(self, total_weight)
    return contiguous_like(self)


def _per_pixel_sizes(x: Tensor, target: Tensor, weight: Tensor | None) -> Ints:
    require_ndim(x, (4,))
    require_sizes(target, [x.shape[0], *x.shape[2:]], "target")
    require_dtype(target, {torch.int64}, "target")
    _require_class_weights(x, weight, x.shape[1])
    return target.shape


@kernel("nll_loss2d_forward", source="LossNLL2d.cpp", out=Out("output"))
def nll_loss2d_forward(
    on: Target, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Int
) -> tuple[Spec, ...]:
    return reduced(new(_per_pixel_sizes(self, target, weight), self.dtype), reduction), new((), self.dtype)


def _nll_loss2d_backward_into(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Tensor,
) -> Spec:
    _require_loss_gradient(grad_output, self, _per_pixel_sizes(self, target, weight), reduction)
    require_numel(total_weight, 1, "total_weight")
    if reduction != NONE:
        require_same_dtype(self, total_weight)
    return contiguous_like(self)


@kernel("nll_loss2d_backward", source="LossNLL2d.cpp", out=Out(must_be_contiguous=True, rule=_nll_loss2d_backward_into))
def nll_loss2d_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Tensor,
) -> Spec:
    _nll_loss2d_backward_into(on, grad_output, self, target, weight, reduction, ignore_index, total_weight)
    result = like(self)
    require_of_device(is_contiguous(result), lambda: f"the input must be contiguous, got strides {self.stride()}")
    return result


def _require_scores(on: Target, x: Tensor, target: Tensor) -> None:
    require(x.ndim <= 2 and has_elements(x.shape[-1:]), lambda: f"needs a vector or matrix of scores, got {shape(x)}")
    if not is_empty(x.shape):
        require_kernel_for(x, on.either(cpu=FULL_FLOATS, cuda=FLOATS))
        require_dtype(target, {torch.int64}, "target")


@kernel("multi_margin_loss", source="LossMultiMargin.cpp")
def multi_margin_loss(
    on: Target, self: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None, reduction: int
) -> Spec:
    require(1 <= p < 3, lambda: f"p must be 1 or 2, got {p}")
    _require_scores(on, self, target)
    require_ndim(target, (0, 1), "target")
    require_numel(target, self.shape[0] if self.ndim == 2 else 1, "target")
    if weight is not None:
        require_ndim(weight, (0, 1), "weight")
        _require_class_weights(self, weight, self.shape[-1] if self.ndim else 1)
    return reduced(new(target.shape, self.dtype), reduction)


@kernel("multi_margin_loss_backward", devices=CPU, source="LossMultiMargin.cpp", out=Out(must_be_contiguous=True))
@kernel("multi_margin_loss_backward", devices=CUDA, source="cuda/MultiMarginLoss.cu")
def multi_margin_loss_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None,
    reduction: int,
) -> Spec:
    loss = multi_margin_loss(on, self, target, p, margin, weight, reduction)
    _require_loss_gradient(grad_output, self, loss.sizes, reduction)
    return contiguous_like(self)


@kernel("multilabel_margin_loss_forward", source="LossMultiLabelMargin.cpp", out=None)
def multilabel_margin_loss_forward(on: Target, self: Tensor, target: Tensor, reduction: int) -> tuple[Spec, ...]:
    _require_scores(on, self, target)
    if self.ndim == 2:
        require_sizes(target, self.shape, "target")
    else:
        require_ndim(target, (0, 1), "target")
        require_numel(target, self.numel(), "target")
    if on.is_cuda and is_empty(self.shape):  # It returns before it has sized its results.
        return nothing(self.dtype), nothing(self.dtype)
    return reduced(new(self.shape[:-1], self.dtype), reduction), contiguous_like(target, self.dtype)


@kernel("multilabel_margin_loss_forward.output", source="LossMultiLabelMargin.cpp")
def multilabel_margin_loss_forward_out(
    on: Target, self: Tensor, target: Tensor, reduction: int, *, out: Sequence[Tensor]
) -> tuple[Tensor | Resized, ...]:
    loss, flags = multilabel_margin_loss_forward(on, self, target, reduction)
    return into(out[0], loss), into(out[1], flags, Out(must_be_contiguous=not on.is_cuda))


@kernel(
    "multilabel_margin_loss_backward", devices=CPU, source="LossMultiLabelMargin.cpp", out=Out(must_be_contiguous=True)
)
@kernel("multilabel_margin_loss_backward", devices=CUDA, source="cuda/MultiLabelMarginCriterion.cu", out=None)
def multilabel_margin_loss_backward(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Spec:
    loss, _ = multilabel_margin_loss_forward(on, self, target, reduction)
    require_sizes(is_target, target.shape, "is_target")
    if not is_empty(self.shape):
        require_same_dtype(self, is_target)
        _require_loss_gradient(grad_output, self, loss.sizes, reduction)
    return contiguous_like(self)


@kernel("multilabel_margin_loss_backward.grad_input", devices=CUDA, source="cuda/MultiLabelMarginCriterion.cu")
def multilabel_margin_loss_backward_out(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    reduction: int,
    is_target: Tensor,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    """An empty input leaves the out tensor as it is."""
    gradient = multilabel_margin_loss_backward(on, grad_output, self, target, reduction, is_target)
    return out[0] if is_empty(self.shape) else into(out[0], gradient)
