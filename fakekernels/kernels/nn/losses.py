"""Losses that compare element by element. Mirrors Loss.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import Ints, has_elements, hint, surely
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_choice,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_same_dtype,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, INEXACT, NUMBERS, REALS
from fakekernels.rules.elementwise import (
    ITERATES,
    ITERATES_UNCAST,
    into_dtype,
    iterate,
    promoted,
    uniform,
    written_over,
)
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Spec, contiguous_like, like, new

NONE = 0
_REDUCTIONS = (NONE, 1, 2)


def reduced(loss: Spec, reduction: int) -> Spec:
    return loss if reduction == NONE else new((), loss.dtype)


def _reduced_if_known(loss: Spec, reduction: int) -> Spec:
    return reduced(loss, reduction) if reduction in _REDUCTIONS else loss


@kernel("mse_loss", out=Out(casts=True))
def squared_error(x: Tensor, target: Tensor, reduction: int) -> Spec:
    require_choice(reduction, _REDUCTIONS, "reduction")
    return reduced(promoted(x, target, built_for=FLOATS), reduction)


@kernel("smooth_l1_loss", out=Out(casts=True))
def smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: float) -> Spec:
    require(beta >= 0, lambda: f"beta cannot be negative, got {beta}")
    return squared_error(x, target, reduction)


def _huber_into(x: Tensor, target: Tensor, reduction: int, delta: float) -> Spec:
    require(delta > 0, lambda: f"delta must be positive, got {delta}")
    return reduced(promoted(x, target, built_for=FLOATS), reduction)


@kernel("huber_loss", out=Out(casts=True, rule=_huber_into))
def huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Spec:
    return _reduced_if_known(written_over(like(x), into_dtype(_huber_into(x, target, NONE, delta), x.dtype)), reduction)


def _gradient_into(grad: Tensor, x: Tensor, target: Tensor, *options: Any) -> Spec:
    return promoted(x, target, grad, built_for=REALS)


@kernel("smooth_l1_loss_backward", out=ITERATES._replace(rule=_gradient_into))
def loss_backward(grad: Tensor, x: Tensor, target: Tensor, *options: Any) -> Spec:
    return written_over(contiguous_like(x), into_dtype(_gradient_into(grad, x, target), x.dtype))


@kernel("mse_loss_backward", out=ITERATES._replace(rule=_gradient_into))
def squared_error_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Spec:
    if versions.TORCH < versions.MSE_BACKWARD_PROMOTES:
        require_same_dtype(x, target, grad)
    return loss_backward(grad, x, target)


@kernel("huber_loss_backward", out=ITERATES_UNCAST._replace(rule=_gradient_into))
def huber_backward(grad: Tensor, x: Tensor, target: Tensor, *options: Any) -> Spec:
    return written_over(contiguous_like(x), uniform(x, target, grad, built_for=FLOATS))


@kernel("soft_margin_loss")
def soft_margin(x: Tensor, target: Tensor, reduction: int) -> Spec:
    require_dtype(x, INEXACT)
    require_expandable(target.shape, x.shape, "the target")
    into_dtype(promoted(x, target), x.dtype)
    return reduced(iterate([x], x.dtype), reduction)


@kernel("soft_margin_loss_backward", out=Out(casts=True))
def soft_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Spec:
    exponent = promoted(promoted(target, built_for=NUMBERS), x)
    result = promoted(target, promoted(exponent, to_float=True))
    require_expandable(grad.shape, result.sizes, "the gradient")
    into_dtype(promoted(result, grad), x.dtype)
    return result._replace(dtype=x.dtype)


def _require_probabilities(x: Tensor, weight: Tensor | None, *others: Tensor) -> None:
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, *others)
    for other in others:  # The kernel drops every dim of size 1 before it compares.
        require_expandable(_squeezed(other), _squeezed(x), "a tensor")
    if weight is not None:
        require_expandable(weight.shape, x.shape, "weight")
        into_dtype(promoted(x, weight), x.dtype)


def _squeezed(x: Tensor) -> Ints:
    return [size for size in x.shape if hint(size) != 1]


@kernel("binary_cross_entropy", out=None)
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Spec:
    _require_probabilities(x, weight, target)
    return _reduced_if_known(like(x), reduction)


@kernel("binary_cross_entropy_backward", out=None)
def binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Spec:
    _require_probabilities(x, weight, target, grad)
    return like(x)


def _through_squeezed_view(target: Tensor, x: Tensor, weight: Tensor | None) -> Tensor:
    """The kernel resizes only a view of its out tensor, which therefore keeps its sizes, whatever they are."""
    require_same_dtype(x, target)
    if weight is not None:
        require_expandable(weight.shape, target.shape, "weight")
    return target


@kernel("binary_cross_entropy.out")
def binary_cross_entropy_out(x: Tensor, target: Tensor, weight: Any, reduction: int, *, out: Sequence[Tensor]) -> Any:
    result = binary_cross_entropy(x, target, weight, reduction)
    written = _through_squeezed_view(out[0], x, weight)
    return written if reduction == NONE else into(written, result)


@kernel("binary_cross_entropy_backward.grad_input")
def binary_cross_entropy_backward_out(
    grad: Tensor, x: Tensor, target: Tensor, *options: Any, out: Sequence[Tensor]
) -> Any:
    binary_cross_entropy_backward(grad, x, target, *options)
    return _through_squeezed_view(out[0], x, options[0])


@kernel("binary_cross_entropy_with_logits")
def cross_entropy_of_logits(x: Tensor, target: Tensor, weight: Any, positive_weight: Any, reduction: int) -> Spec:
    require_kernel_for(x, FLOATS)
    require_kernel_for(target, NUMBERS)
    loss = like(target)
    if positive_weight is not None:
        require_expandable(broadcast(positive_weight.shape, target.shape), x.shape, "the weighted target")
        into_dtype(promoted(positive_weight, target), x.dtype)
    for factor in (x, weight, positive_weight):
        if factor is not None:
            require_expandable(factor.shape, target.shape, "a factor")
            into_dtype(promoted(loss, factor), loss.dtype)
    return _reduced_if_known(loss, reduction)


@kernel("_cdist_backward")
def distance_backward(grad: Tensor, points: Tensor, others: Tensor, power: float, distances: Tensor) -> Spec:
    batch = broadcast(points.shape[:-2], others.shape[:-2])
    if not surely(has_elements([*batch, *points.shape[-2:], others.shape[-2]])):
        return like(points)
    require_kernel_for(points, FULL_FLOATS)
    return new([*batch, *points.shape[-2:]], points.dtype)
