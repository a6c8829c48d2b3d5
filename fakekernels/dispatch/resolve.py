"""Decides whether a call is ours, and asks its rule. Nothing else calls a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels import compat, target
from fakekernels.compat import OpOverload, shape_config, tree_leaves
from fakekernels.dispatch.caller import Caller, is_conditional, keep_out_of_cache
from fakekernels.dispatch.deferral import wants_stock
from fakekernels.dispatch.doubts import doubt, doubted
from fakekernels.dispatch.overrides import is_overridden, may_take_more
from fakekernels.dispatch.plan import Plan, device_and_dtypes
from fakekernels.dispatch.standing import Standing, standing
from fakekernels.kernels import unbuilt
from fakekernels.layouts.dense import is_row_major
from fakekernels.layouts.premises import Premises, Undecided, is_known
from fakekernels.layouts.symbolic import any_unbacked, examples, is_unbacked
from fakekernels.rules.registry import Rule
from fakekernels.rules.results import AfterStock, AsStock, Defer, Through
from fakekernels.schemas import find_overload, has_kernel
from fakekernels.versions import NEWEST_TESTED, Unreleased

Stock = Callable[[OpOverload, Sequence[Any], dict[str, Any]], Any]

_REFUSALS = (RuntimeError, NotImplementedError, IndexError, ValueError, TypeError)
_DEPENDS_ON_DATA = Defer("the answer turns on a size that depends on data")


@dataclass(frozen=True)
class Waived(Defer):
    """The rule refuses the call, but that does not bind the caller. In compiled code, the real kernel decides."""

    refusal: Exception | None = None  # For a direct call, to be raised if stock refuses too.


class Answer(NamedTuple):
    rule: Rule
    device: torch.device
    result: Any
    premises: Premises


def resolve(
    plan: Plan,
    caller: Caller,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    stock: Stock | None = None,
    premises: Premises | None = None,
) -> Answer | Defer:
    """Raises the rule's refusal, where that binds the caller. `stock` serves the rules that build on stock's answer."""
    values = (*args, *kwargs.values()) if kwargs else args
    chosen = _choose(plan, caller, values)
    if isinstance(chosen, Defer):
        return chosen
    rule, device = chosen
    premises = premises or Premises(caller.may_guard)
    outs = {"out": [kwargs[name] for name in plan.outs]} if plan.outs else {}
    try:
        with premises:
            result = rule.function(target.current(rule.device, rule.op), *plan.inputs(args, kwargs), **outs)
            if type(result) is Through:
                result = result.then(find_overload(result.op)(*result.args))
    except (Undecided, Unreleased, *_REFUSALS) as error:
        return _refuse_or_defer(error, rule, caller, values)
    if plan.outs and _dynamo_would_fail_on(result, caller):
        return Defer("Dynamo takes no out tensor that is not contiguous, and stock's fake may make it so")
    if premises.checks:
        _note_unguarded(plan.op, caller, premises.checks[0].node.shape_env)
    if type(result) is AfterStock and stock is not None:
        try:
            functional = stock(find_overload(rule.base), args, {k: v for k, v in kwargs.items() if k not in plan.outs})
        except compat.GuardOnDataDependentSymNode:
            if rule.base == rule.op:
                raise
            return _DEPENDS_ON_DATA  # Stock's fake of this very form may not need to ask.
        premises.has_stocks_guards = True
        if rule.base == rule.op:
            premises.checks.clear()  # Stock has had its say.
        try:
            with premises:
                result = result.correct(functional)
        except (Undecided, Unreleased, *_REFUSALS) as error:
            return _refuse_or_defer(error, rule, caller, values)
    if type(result) in (AsStock, AfterStock):
        return Defer("the rule rests on stock's answer")
    return result if type(result) is Defer else Answer(rule, device, result, premises)


def _dynamo_would_fail_on(result: Any, caller: Caller) -> bool:
    """It breaks the graph at such an out tensor, which is an error in a subgraph or under `fullgraph=True`."""
    subgraphs = compat.dynamo_subgraphs()
    if subgraphs is None or (caller.may_break_graph and not subgraphs):
        return False
    outs = [each for each in (result if type(result) is tuple else [result]) if isinstance(each, Tensor)]
    return not _has_unbacked(outs) and not all(is_row_major(examples(x.shape), examples(x.stride())) for x in outs)


def _note_unguarded(op: OpOverload, caller: Caller, shape_env: Any) -> None:
    if caller.is_own_line and is_conditional():
        doubt(op, shape_env)
    if caller.is_stand_in or doubted(shape_env) or is_conditional():
        keep_out_of_cache()  # Another caller's checks would be guards.


def is_ours(plan: Plan, caller: Caller, values: Sequence[Any]) -> bool:
    return not isinstance(_choose(plan, caller, values), Defer)


def _choose(plan: Plan, caller: Caller, values: Sequence[Any]) -> tuple[Rule, torch.device] | Defer:
    if (found := device_and_dtypes(plan, values)) is None:
        return Defer("the tensors are not dense, or not on one device")
    device, dtypes = found
    if (rule := plan.rules.get(target.device_type(device))) is None:
        return Defer("no rule for this device")
    if wants_stock() or is_overridden(plan.op, rule.device):
        return Defer("another kernel is wanted")
    if not dtypes <= plan.dtypes[rule.device]:
        _refuse_if_unbuilt(rule, caller, values, dtypes)
        return Defer("the rule does not model this dtype")
    if shape_config.backed_size_oblivious and _has_unit_example(values):
        return Defer("a size whose example is 0 or 1 must be reasoned about as any other, as in ONNX export")
    if plan.why_not_compiled[rule.device]:
        keep_out_of_cache()
        if caller.is_torch_compile:
            # Without a fake, stock runs the real kernel on zeros. What comes of that compiles on CUDA, not on the CPU.
            # A size that it gives an out tensor is silently wrong.
            is_told = plan.takes_output_size and any(isinstance(each, (int, torch.SymInt)) for each in values)
            must_stop = (rule.sizes_out_by_data and not is_told) or (rule.device == "cpu" and caller.may_break_graph)
            if must_stop and not has_kernel(plan.op, "Meta"):
                raise compat.UnsupportedOperatorException(plan.op)
            return Defer("Inductor cannot compile the rule's answer")
    return rule, device


def _refuse_if_unbuilt(rule: Rule, caller: Caller, values: Sequence[Any], dtypes: set[torch.dtype]) -> None:
    """Generated code computes in such dtypes where eager cannot, and an exported program may run elsewhere."""
    if len(dtypes) == 1 and unbuilt.refuses(target.current(rule.device), rule.op, values):
        keep_out_of_cache()
        if not any(caller) and standing() is Standing.DIRECT and not may_take_more(rule.op, rule.device):
            raise signed(NotImplementedError(f"the kernel is not built for {next(iter(dtypes))}"), rule.op)


def _refuse_or_defer(error: Exception, rule: Rule, caller: Caller, values: Sequence[Any]) -> Defer:
    if isinstance(error, Unreleased):
        return Defer("the answer turns on a change that this snapshot of torch may lack")
    if type(error) not in _REFUSALS:
        if isinstance(error, Undecided) or isinstance(error, compat.GuardOnDataDependentSymNode):  # noqa: SIM101
            return _DEPENDS_ON_DATA
        raise error
    if _has_unbacked(values):  # The rule may have taken a size for larger than data will make it.
        return _DEPENDS_ON_DATA
    failed = getattr(error, "failed_condition", False)
    # An exported program may run on another device, and at other sizes than its example's.
    is_limit = hasattr(error, "is_limit_of_device")
    may_run_elsewhere = is_limit or not is_known(torch.sym_not(failed))
    # Triton's kernels take what many of CUDA's own do not, and programs that only ever run compiled rely on that.
    may_be_generated = is_limit and caller.is_compiling and rule.device == "cuda"
    if may_be_generated or (may_run_elsewhere and caller.is_exporting):
        keep_out_of_cache()
        return Defer("other code than this kernel may run the call")
    if caller.is_compiler or caller.is_stand_in or standing() is not Standing.DIRECT:
        keep_out_of_cache()
        return Waived("the refusal does not bind this caller")
    is_newer = target.current(rule.device).release > NEWEST_TESTED  # Its kernels may have learnt anything.
    if is_newer or hasattr(error, "is_unchecked") or (is_limit and may_take_more(rule.op, rule.device)):
        keep_out_of_cache()
        return Waived("the real kernel may not make this check", signed(error, rule.op))
    compat.guard(torch.sym_not(failed))  # The caller may catch the refusal, and trace on.
    raise signed(error, rule.op)


def signed(error: Exception, op: str) -> Exception:
    """Says whose refusal it is, unless the rule of an operator that this one calls has done so."""
    if not hasattr(error, "refused_by"):
        error.refused_by = op  # type: ignore[attr-defined]
        error.args = (f"{op}: {error} (refused by fakekernels; FAKEKERNELS_SKIP={op} leaves this operator to torch)",)
    return error


def _has_unbacked(values: Sequence[Any]) -> bool:
    return any(
        any_unbacked(*leaf.shape, *leaf.stride(), leaf.storage_offset())
        if isinstance(leaf, Tensor)
        else is_unbacked(leaf)
        for leaf in tree_leaves(values)
    )


def _has_unit_example(values: Sequence[Any]) -> bool:
    sizes = [size for leaf in tree_leaves(values) for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf])]
    return any(isinstance(size, torch.SymInt) and size.node.hint in (0, 1) for size in sizes)
