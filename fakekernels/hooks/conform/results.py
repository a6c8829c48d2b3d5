"""Makes decompositions end in the layout and dtype of our rule, and refuse what it refuses.

A decomposition is a chain of smaller operators, and its result has whatever strides that chain happens to give.
Where they are not the operator's own, a copy is appended, which Inductor fuses with the rest. Stock's fake is no
authority: where no rule answers, the decomposition stays as it is.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import OpOverload, disable_proxy_modes_tracing, get_proxy_mode, schema_of, tree_map_only
from fakekernels.dispatch.caller import current_caller, stand_in
from fakekernels.dispatch.doubts import leave_to_real_kernel
from fakekernels.dispatch.plan import plan_of
from fakekernels.dispatch.resolve import Answer, Waived, is_ours, resolve, signed
from fakekernels.dispatch.standing import Standing, standing
from fakekernels.hooks.conform import orders
from fakekernels.hooks.conform.copies import copied_in_order, drop_earlier_copy, fresh_in_order, last_node, note_view
from fakekernels.hooks.conform.trials import try_if_doubted
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Undecided
from fakekernels.layouts.symbolic import hints
from fakekernels.rules.results import Spec, spec_of

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_UNPROMOTED = ("aten.lerp.Tensor",)  # Their decompositions compute before they promote.
_VIEWS = ("aten.view.default", "aten._unsafe_view.default")


def to_rule_traced(
    decompose: Any, proxy_mode: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition that is being traced. `decompose` gives NotImplemented if there is none."""
    mark = last_node(proxy_mode)
    try:
        result = decompose(proxy_mode, op, args, kwargs)
    except (RuntimeError, ValueError) as error:
        proxy_mode.decomp_layers = 0
        if not _is_functional(op):
            raise
        if isinstance(error, compat.GuardOnDataDependentSymNode) and not current_caller().is_compiler:
            _erase_failed_call(proxy_mode, mark)
            return NotImplemented  # It asks about a size that depends on data, which the operator's fake need not.
        if (mend := _mending(error, op, ops, args, kwargs)) is None:
            raise
        _erase_failed_call(proxy_mode, mark)
        with _tracing(proxy_mode):
            mended = tree_map_only(Tensor, mend, args)
        result = decompose(proxy_mode, op, mended, kwargs)
    if result is NotImplemented or (answer := _ask_rule(op, ops, args, kwargs)) is None:
        return result
    if str(op) == "aten.nll_loss2d_backward.default" and current_caller().is_compiler and _is_permuted(args[2]):
        # A later pass of Inductor's turns its scatter into a `where`, which takes the target's layout.
        with _tracing(proxy_mode):
            target = copied_in_order(args[2], list(range(args[2].ndim)))
        result = decompose(proxy_mode, op, (*args[:2], target, *args[3:]), kwargs)
    with _tracing(proxy_mode):
        if str(op) == "aten.rrelu_with_noise_functional.default" and not (args[4:5] or [kwargs.get("training")])[0]:
            result = result[0], torch.ops.aten.clone.default(args[1])  # In evaluation, Inductor's drops the noise.
        return _conformer(answer, proxy_mode, mark, below_autograd=True)(result)


def _is_permuted(x: Tensor) -> bool:
    with disable_proxy_modes_tracing():
        return any(compat.statically_known_true(outer < inner) for outer, inner in itertools.pairwise(x.stride()))


def _mending(
    error: Exception, op: Any, ops: Collection[str], args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[[Tensor], Tensor] | None:
    """What makes an input fit a decomposition that takes less than its operator does."""
    if getattr(error, "failed_overload", None) in _VIEWS:  # It took its inputs for contiguous.
        return lambda x: copied_in_order(x, list(range(x.ndim)))
    answer = _ask_rule(op, ops, args, kwargs) if str(op) in _UNPROMOTED else None
    if answer is not None and isinstance(spec := answer.result, Spec):
        return lambda x: x if x.dtype == spec.dtype else torch.ops.aten._to_copy.default(x, dtype=spec.dtype)
    return None


def _erase_failed_call(proxy_mode: Any, mark: Any) -> None:
    """A node is made before its fake call, and has no value if that fails."""
    if (failed := last_node(proxy_mode)) is not mark and failed is not None and "val" not in failed.meta:
        failed.graph.erase_node(failed)


@contextmanager
def _tracing(proxy_mode: Any) -> Iterator[None]:
    """As a part of the decomposition."""
    with proxy_mode:
        proxy_mode.decomp_layers += 1
        try:
            yield
        finally:
            proxy_mode.decomp_layers -= 1


def to_rule(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition above autograd, where calling the operator would only lead back here."""
    answer = _ask_above_autograd(op, ops, args, kwargs)
    proxy_mode = get_proxy_mode()
    mark, result = last_node(proxy_mode), _standing_in(decomposition, *args, **kwargs)
    return _conformed(op, answer, proxy_mode, mark, result)


def _standing_in(decomposition: Any, /, *args: Any, **kwargs: Any) -> Any:
    before = stand_in(True)
    try:
        return decomposition(*args, **kwargs)
    finally:
        stand_in(before)


def _ask_above_autograd(op: OpOverload, ops: Collection[str], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator reaches neither functionalization nor the fake mode, so their part is played here."""
    if not _may_conform(op, ops):
        return None
    try_if_doubted(op, args, kwargs)
    with disable_proxy_modes_tracing():
        return resolve(plan_of(str(op)), current_caller(), args, kwargs)


def _conformed(op: OpOverload, answer: Any, proxy_mode: Any, mark: Any, result: Any) -> Any:
    if isinstance(answer, Waived) and (caller := current_caller()).is_own_line:
        leave_to_real_kernel(op, compat.get_dispatch_mode(compat.FAKE_MODE_KEY).shape_env, caller.may_break_graph)
    return _conformer(answer, proxy_mode, mark, below_autograd=False)(result) if isinstance(answer, Answer) else result


def to_upsampler(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For the `vec` overloads, which work out the sizes from scales and then stand for the default overload."""
    sized = op.overloadpacket.default
    if kwargs or not _may_conform(sized, ops):
        return decomposition(*args, **kwargs)
    x, *_, scales = args
    is_finite = all(math.isfinite(scale) for scale in scales or () if type(scale) is float)
    if not is_finite and is_ours(plan_of(str(sized)), current_caller(), args) and standing() is not Standing.OTHER:
        raise signed(RuntimeError(f"scale factors must be finite, got {scales}"), str(sized))
    proxy_mode = get_proxy_mode()
    mark, result = last_node(proxy_mode), _standing_in(decomposition, *args)
    # Of the default overloads' further arguments, only `align_corners` has no default.
    answer = _ask_above_autograd(sized, ops, (x, list(result.shape[2:]), *args[2:-1]), {})
    return _conformed(sized, answer, proxy_mode, mark, result)


def _is_functional(op: Any) -> bool:
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        return False
    return not (schema_of(op).is_mutable or op.is_view or _DEPENDS_ON_DATA.intersection(op.tags))


def _may_conform(op: Any, ops: Collection[str]) -> bool:
    return _is_functional(op) and str(op) in ops and compat.get_dispatch_mode(compat.FAKE_MODE_KEY) is not None


def _ask_rule(op: Any, ops: Collection[str], args: Sequence[Any], kwargs: dict[str, Any]) -> Answer | None:
    if not _may_conform(op, ops):
        return None
    with disable_proxy_modes_tracing():
        answer = resolve(plan_of(str(op)), current_caller(), args, kwargs)
    return answer if isinstance(answer, Answer) else None


def _conformer(answer: Answer, proxy_mode: Any, mark: Any, *, below_autograd: bool) -> Callable[..., Any]:
    """What conforms a result to the rule's answer. `mark` is the node before the decomposition.

    The decomposition has the guards that stock has, and a copy is right at any size, so the premises are dropped.
    """
    expected, premises = answer.result, answer.premises

    def conform_tensor(x: Tensor, spec: Spec, others: Sequence[Any]) -> Tensor:
        try:
            with premises, disable_proxy_modes_tracing():  # The rule's strides have no proxies.
                if x.layout != torch.strided or hints(x.shape) != (sizes := hints(spec.sizes)):
                    return x
                strides, given = hints(spec.strides), hints(x.stride())
        except Undecided:
            return x
        if x.dtype != spec.dtype:
            return conform_tensor(torch.ops.aten._to_copy.default(x, dtype=spec.dtype), spec, others)
        if given == strides or not dense.is_dense(sizes, strides):
            return x
        if _needs_copy(sizes, given, strides):
            is_shared = any(isinstance(each, Tensor) and compat.is_alias_of(each, x) for each in others)
            x = (copied_in_order if below_autograd else fresh_in_order)(x, orders.order_in(sizes, strides))
            if proxy_mode is not None and not is_shared:
                drop_earlier_copy(proxy_mode, mark)
            note_view(proxy_mode)
        # The strides of size-1 dims are put right only where that costs no node, and holds at other sizes.
        return x.as_strided(x.shape, spec.strides).clone() if proxy_mode is None and not premises.cases else x

    def conform(result: Any) -> Any:
        if isinstance(result, Tensor) and isinstance(expected, (Tensor, Spec)):
            return conform_tensor(result, spec_of(expected), ())
        if not (isinstance(result, (tuple, list)) and type(expected) in (tuple, list) and len(result) == len(expected)):
            return result
        conformed = [
            conform_tensor(x, spec_of(spec), [*result[:at], *result[at + 1 :]])
            if isinstance(x, Tensor) and isinstance(spec, (Tensor, Spec))
            else x
            for at, (x, spec) in enumerate(zip(result, expected, strict=True))
        ]
        if all(map(operator.is_, conformed, result)):
            return result
        return conformed if isinstance(result, list) else tuple(conformed)

    return conform


def _needs_copy(sizes: Sequence[int], given: Sequence[int], wanted: Sequence[int]) -> bool:
    """The strides of size-1 dims count only where they change the memory format."""
    has_other_format = dense.suggested_format(sizes, given) != dense.suggested_format(sizes, wanted)
    return has_other_format or not orders.address_alike(sizes, given, wanted)
