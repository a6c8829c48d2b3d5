"""The fused optimiser steps. Their functional forms return copies of the lists that the others update."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fakekernels.compat import schema_of
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Undecided
from fakekernels.layouts.symbolic import all_same, any_unbacked, hints
from fakekernels.rules.checks import require_of_device
from fakekernels.rules.define import Family
from fakekernels.rules.lists import addressing
from fakekernels.rules.results import Spec, like, spec_of
from fakekernels.schemas import dotted, find_overload
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "FusedAdam.cpp", CPU | CUDA)

Tensors = Sequence[Tensor]
Copies = tuple[list[Spec], ...] | None


def _copies(op: str, *lists: Tensors) -> Copies:
    """Of as many leading lists as the schema returns, which differs even among the overloads of one operator."""
    count = len(schema_of(find_overload(dotted(f"aten::{op}"))).returns)
    return tuple([like(each) for each in tensors] for tensors in lists[:count]) if count else None


def _require_lockstep(on: Target, op: str, *lists: Tensors) -> None:
    """CUDA's kernels walk a parameter and its state as flat memory. The functional forms first copy them."""
    if not on.is_cuda:
        return
    laid_out = spec_of if op.partition(".")[0].endswith("_") else like
    for tensors in zip(*filter(None, lists), strict=False):
        first, *others = map(laid_out, tensors)
        for each in others:
            require_of_device(all_same(each.sizes, first.sizes), lambda: "a parameter and its state differ in sizes")
        if any_unbacked(*first.sizes) and len({tuple(hints(each.stride())) for each in tensors}) > 1:
            raise Undecided  # The copy of an empty tensor keeps its strides.
        is_alike = all(addressing(each) == addressing(first) for each in others)
        require_of_device(
            is_alike and dense.is_dense(first.sizes, first.strides),
            lambda: "a parameter, its gradient and its state must be dense, with the same sizes and strides",
        )


def _register_adam(op: str) -> None:
    @kernel(op, in_place=False)
    def fused_adam(
        on: Target,
        self: Tensors,
        grads: Tensors,
        exp_avgs: Tensors,
        exp_avg_sqs: Tensors,
        max_exp_avg_sqs: Tensors,
        state_steps: Tensors,
        lr: float | Tensor,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Tensor | None,
        found_inf: Tensor | None,
    ) -> Copies:
        _require_lockstep(on, op, self, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs if amsgrad else ())
        return _copies(op, self, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, state_steps)


_register_adam("_fused_adam")
_register_adam("_fused_adam.tensor_lr")
_register_adam("_fused_adam_")
_register_adam("_fused_adam_.tensor_lr")
_register_adam("_fused_adamw")
_register_adam("_fused_adamw.tensor_lr")
_register_adam("_fused_adamw_")
_register_adam("_fused_adamw_.tensor_lr")


def _register_adagrad(op: str) -> None:
    @kernel(op, source="FusedAdagrad.cpp", in_place=False)
    def fused_adagrad(
        on: Target,
        self: Tensors,
        grads: Tensors,
        state_sums: Tensors,
        state_steps: Tensors,
        lr: float | Tensor,
        lr_decay: float,
        weight_decay: float,
        eps: float,
        maximize: bool,
        grad_scale: Tensor | None,
        found_inf: Tensor | None,
    ) -> Copies:
        _require_lockstep(on, op, self, grads, state_sums)
        return _copies(op, self, grads, state_sums, state_steps)


_register_adagrad("_fused_adagrad")
_register_adagrad("_fused_adagrad.tensor_lr")
_register_adagrad("_fused_adagrad_")
_register_adagrad("_fused_adagrad_.tensor_lr")


def _register_sgd(op: str) -> None:
    @kernel(op, source="FusedSGD.cpp", in_place=False)
    def fused_sgd(
        on: Target,
        self: Tensors,
        grads: Tensors,
        momentum_buffer_list: Tensors,
        weight_decay: float,
        momentum: float,
        lr: float | Tensor,
        dampening: float,
        nesterov: bool,
        maximize: bool,
        is_first_step: bool,
        grad_scale: Tensor | None,
        found_inf: Tensor | None,
    ) -> Copies:
        _require_lockstep(on, op, self, grads, momentum_buffer_list)
        return _copies(op, self, grads, momentum_buffer_list)


_register_sgd("_fused_sgd")
_register_sgd("_fused_sgd.tensor_lr")
_register_sgd("_fused_sgd_")
_register_sgd("_fused_sgd_.tensor_lr")
