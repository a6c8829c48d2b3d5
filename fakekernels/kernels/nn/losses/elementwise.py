"""Losses that compare element by element."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.iterator import expanded_strides
from fakekernels.layouts.symbolic import Ints, hint
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_choice,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_same_dtype,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, INEXACT, NUMBERS, REALS, DTypes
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
from fakekernels.rules.results import Resized, Spec, contiguous_like, like, new
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Loss.cpp", CPU | CUDA)

NONE = 0
_REDUCTIONS = (NONE, 1, 2)


def reduced(loss: Spec, reduction: int) -> Spec:
    return loss if reduction == NONE else new((), loss.dtype)


def _reduced_if_known(loss: Spec, reduction: int) -> Spec:
    return reduced(loss, reduction) if reduction in _REDUCTIONS else loss


@kernel("mse_loss", out=Out(casts=True))
def mse_loss(on: Target, self: Tensor, target: Tensor, reduction: int) -> Spec:
    require_choice(reduction, _REDUCTIONS, "reduction")
    return reduced(promoted(on, self, target, built_for=FLOATS), reduction)


@kernel("smooth_l1_loss", out=Out(casts=True))
def smooth_l1_loss(on: Target, self: Tensor, target: Tensor, reduction: int, beta: float) -> Spec:
    require(beta >= 0, lambda: f"beta cannot be negative, got {beta}")
    return mse_loss(on, self, target, reduction)


def _huber_loss_into(on: Target, self: Tensor, target: Tensor, reduction: int, delta: float) -> Spec:
    require(delta > 0, lambda: f"delta must be positive, got {delta}")
    return reduced(promoted(on, self, target, built_for=FLOATS), reduction)


@kernel("huber_loss", out=Out(casts=True, rule=_huber_loss_into))
def huber_loss(on: Target, self: Tensor, target: Tensor, reduction: int, delta: float) -> Spec:
    loss = written_over(like(self), into_dtype(_huber_loss_into(on, self, target, NONE, delta), self.dtype))
    return _reduced_if_known(loss, reduction)


def _gradient(on: Target, grad: Tensor, x: Tensor, target: Tensor, on_cuda: DTypes = FLOATS) -> Spec:
    return promoted(on, x, target, grad, built_for=on.either(cpu=REALS, cuda=on_cuda))


def _allocated_gradient(on: Target, grad: Tensor, x: Tensor, target: Tensor, on_cuda: DTypes = FLOATS) -> Spec:
    return written_over(contiguous_like(x), into_dtype(_gradient(on, grad, x, target, on_cuda), x.dtype))


def _smooth_l1_loss_backward_into(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, beta: float
) -> Spec:
    return _gradient(on, grad_output, self, target, REALS)


@kernel("smooth_l1_loss_backward", out=ITERATES._replace(rule=_smooth_l1_loss_backward_into))
def smooth_l1_loss_backward(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, beta: float
) -> Spec:
    return _allocated_gradient(on, grad_output, self, target, REALS)


def _mse_loss_backward_into(on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int) -> Spec:
    return _gradient(on, grad_output, self, target)


@kernel("mse_loss_backward", out=ITERATES._replace(rule=_mse_loss_backward_into))
def mse_loss_backward(on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int) -> Spec:
    if on.release < versions.MSE_BACKWARD_PROMOTES:
        require_same_dtype(self, target, grad_output)
    return _allocated_gradient(on, grad_output, self, target)


def _huber_loss_backward_into(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, delta: float
) -> Spec:
    return _gradient(on, grad_output, self, target)


@kernel("huber_loss_backward", out=ITERATES_UNCAST._replace(rule=_huber_loss_backward_into))
def huber_loss_backward(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, delta: float
) -> Spec:
    require_kernel_for(self, FLOATS)
    if on.release >= versions.HUBER_BACKWARD_PROMOTES:
        return _allocated_gradient(on, grad_output, self, target)
    with unchecked(on.is_cuda and {target.dtype, grad_output.dtype} <= FLOATS):  # Its loop casts some operands.
        require_same_dtype(self, target, grad_output)
    return written_over(contiguous_like(self), uniform(self, target, grad_output, built_for=FLOATS))


@kernel("soft_margin_loss")
def soft_margin_loss(on: Target, self: Tensor, target: Tensor, reduction: int) -> Spec:
    require_dtype(self, INEXACT)
    require_expandable(target.shape, self.shape, "the target")
    into_dtype(promoted(on, self, target), self.dtype)
    return reduced(iterate([self], self.dtype), reduction)


@kernel("soft_margin_loss_backward", out=Out(casts=True))
def soft_margin_loss_backward(on: Target, grad_output: Tensor, self: Tensor, target: Tensor, reduction: int) -> Spec:
    exponent = promoted(on, promoted(on, target, built_for=NUMBERS), self)
    result = promoted(on, target, promoted(on, exponent, to_float=True))
    require_expandable(grad_output.shape, result.sizes, "the gradient")
    into_dtype(promoted(on, result, grad_output), self.dtype)
    return result._replace(dtype=self.dtype)


def _require_probabilities(on: Target, x: Tensor, weight: Tensor | None, *others: Tensor) -> None:
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, *others)
    for other in others:  # The kernel drops every dim of size 1 before it compares.
        with unchecked():
            require_expandable(_squeezed(other), _squeezed(x), "a tensor")
    if weight is not None:
        require_expandable(weight.shape, x.shape, "weight")
        into_dtype(promoted(on, x, weight), x.dtype)


def _squeezed(x: Tensor) -> Ints:
    return [size for size in x.shape if hint(size) != 1]


@kernel("binary_cross_entropy", out=None)
def binary_cross_entropy(on: Target, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Spec:
    _require_probabilities(on, self, weight, target)
    return _reduced_if_known(like(self), reduction)


@kernel("binary_cross_entropy_backward", out=None)
def binary_cross_entropy_backward(
    on: Target, grad_output: Tensor, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Spec:
    _require_probabilities(on, self, weight, target, grad_output)
    with unchecked():  # CUDA's kernel drops no dim, and resizes the result.
        require(not on.is_cuda or target.ndim <= self.ndim, lambda: "the target has more dims than the input")
    return like(self)


def _through_squeezed_view(target: Tensor, x: Tensor, weight: Tensor | None) -> Tensor:
    """The kernel resizes only a view of its out tensor, which therefore keeps its sizes, whatever they are."""
    require_same_dtype(x, target)
    if weight is not None:
        require_expandable(weight.shape, target.shape, "weight")
    return target


@kernel("binary_cross_entropy.out")
def binary_cross_entropy_out(
    on: Target, self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    result = binary_cross_entropy(on, self, target, weight, reduction)
    written = _through_squeezed_view(out[0], self, weight)
    return written if reduction == NONE else into(written, result)


@kernel("binary_cross_entropy_backward.grad_input")
def binary_cross_entropy_backward_out(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    binary_cross_entropy_backward(on, grad_output, self, target, weight, reduction)
    if on.is_cuda:
        spread = Spec(self.shape, expanded_strides(grad_output.shape, grad_output.stride(), self.shape), self.dtype)
        return into(out[0], iterate([spread, self, target], self.dtype))
    return _through_squeezed_view(out[0], self, weight)


@kernel("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    on: Target, self: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Spec:
    require_kernel_for(self, FLOATS)
    require_kernel_for(target, NUMBERS)
    loss = like(target)
    if pos_weight is not None:
        require_expandable(broadcast(pos_weight.shape, target.shape), self.shape, "the weighted target")
        into_dtype(promoted(on, pos_weight, target), self.dtype)
    for factor in (self, weight, pos_weight):
        if factor is not None:
            require_expandable(factor.shape, target.shape, "a factor")
            into_dtype(promoted(on, loss, factor), loss.dtype)
    return _reduced_if_known(loss, reduction)
