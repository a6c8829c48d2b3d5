"""Derives the out= and in-place forms of an operator from its functional rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from fakekernels.kernels.dtypes import can_cast
from fakekernels.kernels.require import insist, require, require_apart, require_writable, shape
from fakekernels.kernels.spec import STOCK, AfterStock, Resized, Spec, new, spec_of
from fakekernels.layouts.symbolic import all_same, surely

Function = Callable[..., Any]


class Out(NamedTuple):
    """How an out= form treats its out tensors. One that already has the right sizes keeps its strides."""

    name: str | None = None  # The overload, if it is not named by convention.
    contiguous: bool = False  # A resized tensor becomes contiguous, instead of taking the kernel's own layout.
    casts: bool = False  # Its dtype may be any that the result can be cast to.
    apart: bool = False  # It may not overlap an input at all.
    iterates: bool = False  # TensorIterator writes it: it may be an input, but not overlap one in part.


def into(target: Tensor, result: Spec | Tensor, policy: Out = Out()) -> Tensor | Resized:  # noqa: B008
    spec = spec_of(result)
    is_allowed = can_cast(spec.dtype, target.dtype) if policy.casts else spec.dtype == target.dtype
    require(is_allowed, lambda: f"a result of dtype {spec.dtype} cannot go into an out tensor of {target.dtype}")
    if surely(all_same(target.shape, spec.sizes)):
        return target
    return Resized(target, new(spec.sizes, spec.dtype) if policy.contiguous else spec)


def _then(result: Any, finish: Function) -> Any:
    if result is STOCK:
        return STOCK
    if isinstance(result, AfterStock):
        return AfterStock(lambda stock: finish(result.correct(stock)))
    return finish(result)


def _check_memory(target: Tensor, inputs: Sequence[Any], policy: Out) -> None:
    if policy.apart or policy.iterates:
        require_writable(target)
        require_apart(target, *inputs, may_coincide=policy.iterates)


def out_form(function: Function, policy: Out) -> Function:
    def rule(*args: Any, out: Sequence[Tensor]) -> Any:
        def finish(result: Any) -> Any:
            if isinstance(result, (Spec, Tensor)):
                return into(out[0], result, policy)
            return tuple(target if spec is None else into(target, spec, policy) for target, spec in zip(out, result, strict=True))

        for target in out:
            _check_memory(target, args, policy)
        return _then(function(*args), finish)

    return rule


def in_place_form(function: Function, policy: Out) -> Function:
    def rule(target: Tensor, *args: Any) -> Any:
        def finish(result: Spec | Tensor) -> Any:
            sizes = spec_of(result).sizes
            insist(all_same(target.shape, sizes), lambda: f"a result of sizes {list(sizes)} does not fit {shape(target)}")
            return into(target, result, policy)

        _check_memory(target, args, policy)
        return _then(function(target, *args), finish)

    return rule
