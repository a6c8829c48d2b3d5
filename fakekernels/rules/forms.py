"""Derives the out= and in-place forms of an operator from its functional rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels.layouts.premises import Undecided
from fakekernels.layouts.symbolic import (
    Ints,
    all_same,
    any_unbacked,
    hints,
    is_empty,
    is_fresh,
    is_unbacked,
    product,
    surely,
)
from fakekernels.rules.checks import require, require_apart, require_writable, shape
from fakekernels.rules.dtypes import can_cast
from fakekernels.rules.results import (
    AfterStock,
    AsStock,
    Defer,
    Placed,
    Resized,
    Spec,
    Through,
    View,
    WithEffects,
    is_contiguous,
    new,
    spec_of,
    suggested_format,
)
from fakekernels.schemas import is_generated
from fakekernels.target import Target

Function = Callable[..., Any]


class Out(NamedTuple):
    """How an out= form treats its out tensors. One that already has the right sizes keeps its strides."""

    name: str | None = None  # The overload, if it is not named by convention.
    contiguous: bool = False  # A resized tensor becomes contiguous, instead of taking the kernel's own layout.
    casts: bool = False  # Its dtype may be any that the result can be cast to.
    apart: bool = False  # It may not overlap an input at all.
    restrides: bool = False  # It is laid out anew even if its sizes fit.
    restrides_channels_last: bool = False  # Likewise, if the result is channels-last.
    must_be_contiguous: bool = False
    sets_dtype: bool = False  # The result takes the out tensor's dtype, whatever that is.
    restrides_empty: tuple[int, ...] = ()  # Those that, having no elements, are laid out anew even if they fit.
    rule: Function | None = None  # For a form that lays out its result otherwise than the functional one.
    iterates: bool = False  # TensorIterator writes it: it may be an input, but not overlap one in part.


def into(target: Tensor, result: Spec | View | Tensor, policy: Out = Out(), position: int = 0) -> Tensor | Resized:
    spec = spec_of(result)
    is_allowed = policy.sets_dtype or (
        can_cast(spec.dtype, target.dtype) if policy.casts else spec.dtype == target.dtype
    )
    require(is_allowed, lambda: f"a result of dtype {spec.dtype} cannot go into an out tensor of {target.dtype}")
    restrides = policy.restrides or (position in policy.restrides_empty and is_empty(spec.sizes))
    if policy.restrides_channels_last and not is_empty(spec.sizes):
        restrides = suggested_format(spec) == torch.channels_last
    fits = not restrides and all_same(target.shape, spec.sizes)
    if is_unbacked(fits) and hints(target.shape) == [0]:
        fits = False  # The usual out tensor to be resized. If data leaves it empty, its stride addresses nothing.
    elif is_unbacked(fits) and any(map(is_fresh, spec.sizes)):
        # Resizing any other tensor than an empty vector is deprecated, so it is taken to fit what data decides.
        return Resized(target, spec._replace(strides=_strides_unless_empty(target, spec)))
    if surely(fits):
        is_usable = not policy.must_be_contiguous or is_contiguous(target)
        require(is_usable, lambda: f"the out tensor must be contiguous, got strides {target.stride()}")
        return target
    if not restrides and any_unbacked(*target.shape):
        raise Undecided  # Kernels treat an out tensor without elements apart.
    return Resized(target, new(spec.sizes, spec.dtype) if policy.contiguous else spec)


def _strides_unless_empty(target: Tensor, spec: Spec) -> Ints:
    """The target's own, or the result's where data leaves the target without elements and eager resizes it."""
    if not any_unbacked(*target.shape):
        return target.stride()
    is_kept = torch.sym_min(product(target.shape), 1)
    return [fresh + (kept - fresh) * is_kept for kept, fresh in zip(target.stride(), spec.strides, strict=True)]


def into_each(targets: Sequence[Tensor], results: Sequence[Any], policy: Out = Out()) -> tuple[Any, ...]:
    if policy.restrides_empty and not all(map(is_contiguous, targets)):  # Then all are computed apart, and copied.
        policy = policy._replace(restrides_empty=())
    rows = enumerate(zip(targets, results, strict=True))
    return tuple(target if result is None else into(target, result, policy, at) for at, (target, result) in rows)


def _then(result: Any, finish: Function) -> Any:
    kind = type(result)
    if kind is Defer:
        return result
    if kind is AsStock:
        return AfterStock(finish)
    if kind is AfterStock:
        return AfterStock(lambda stock: finish(result.correct(stock)))
    if kind is Through:
        return Through(result.op, result.args, lambda inner: finish(result.then(inner)))
    return finish(result)


def _check_memory(target: Tensor, inputs: Sequence[Any], policy: Out) -> None:
    if policy.apart or policy.iterates:
        require_writable(target)
        require_apart(target, *inputs, may_coincide=policy.iterates)


def out_form(op: str, function: Function, declared: Out) -> Function:
    def rule(on: Target, *args: Any, out: Sequence[Tensor]) -> Any:
        # The forms that torch generates call the functional one and copy its result, whatever data makes of that.
        if is_generated(op) and any(isinstance(each, Tensor) and any_unbacked(*each.shape) for each in args):
            return Defer("a generated out= form, on sizes that depend on data")
        policy = Out(contiguous=True, sets_dtype=declared.sets_dtype) if is_generated(op) else declared

        def finish(result: Any) -> Any:
            if policy.apart and isinstance(result, Spec):
                require_apart(out[0], *args, grown_to=result.sizes)
            if isinstance(result, (Spec, View, Tensor)):
                return into(out[0], result, policy)
            if isinstance(out[0], list):  # These forms return nothing. The rule gives one list or several.
                lists = [result] if len(out) == 1 and isinstance(result, list) else result
                pairs = (pair for both in zip(out, lists, strict=False) for pair in zip(*both, strict=True))
                specs = ((target, each.spec if isinstance(each, Placed) else each) for target, each in pairs)
                return WithEffects(None, [into(target, spec, policy) for target, spec in specs])
            return into_each(out, result, policy)

        for target in out:
            if isinstance(target, Tensor):
                _check_memory(target, args, policy)
        return _then(function(on, *args), finish)

    return rule


def in_place_form(function: Function, policy: Out) -> Function:
    def rule(on: Target, target: Tensor, *args: Any) -> Any:
        def finish(result: Spec | Tensor) -> Any:
            sizes = spec_of(result).sizes
            require(
                all_same(target.shape, sizes), lambda: f"a result of sizes {list(sizes)} does not fit {shape(target)}"
            )
            return into(target, result, policy)

        result = function(on, target, *args)  # First, since a check is a guard only while no case has been noted.
        _check_memory(target, args, policy)
        return _then(result, finish)

    return rule
