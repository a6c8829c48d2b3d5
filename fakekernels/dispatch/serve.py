"""The fake kernel of every overload that has a rule."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fakekernels.compat import UnsupportedOperatorException, tree_map_only
from fakekernels.dispatch.allocate import realise
from fakekernels.dispatch.caller import current_caller, is_kept_out_of_cache, keep_out_of_cache
from fakekernels.dispatch.deferral import carry_on, stock_answers, wants_stock
from fakekernels.dispatch.doubts import doubt, leave_to_real_kernel
from fakekernels.dispatch.guards import break_where_stock_does, has_unbacked_sizes, settle
from fakekernels.dispatch.plan import Plan
from fakekernels.dispatch.resolve import Waived, resolve
from fakekernels.layouts.premises import Premises
from fakekernels.layouts.symbolic import is_unbacked
from fakekernels.rules.results import Defer, Resized, WithEffects

Remember = Callable[[torch.device, Any], None]

deferrals: Counter[str] = Counter()  # For the checker, which reports what share of its calls a rule leaves to stock.


def serve(plan: Plan, mode: Any, args: Sequence[Any], kwargs: dict[str, Any], remember: Remember | None = None) -> Any:
    """`remember` is told the device and the rule's answer, if an equal call would get the same."""
    caller = current_caller()
    answer = resolve(plan, caller, args, kwargs, functools.partial(carry_on, mode))
    if isinstance(answer, Defer):
        deferrals[plan.name] += not wants_stock()
        try:
            theirs = carry_on(mode, plan.op, args, kwargs)
        except Exception:
            if isinstance(answer, Waived) and answer.refusal is not None:
                raise answer.refusal from None
            raise
        if isinstance(answer, Waived) and caller.is_own_line:
            leave_to_real_kernel(plan.op, mode.shape_env, caller.may_break_graph)
        return theirs
    rule, device, result, premises = answer
    shape_env = mode.shape_env
    if shape_env is not None and shape_env.var_to_range:
        values = (*args, *kwargs.values())
        ask: Callable[[], Any] = functools.partial(_ask_stock, plan, mode, args, kwargs)
        if caller.may_break_graph and not caller.is_compiler and has_unbacked_sizes(values):
            break_where_stock_does(result, ask := functools.cache(ask))
        theirs = settle(plan.name, shape_env, values, premises, result, ask)
        if caller.is_own_line and premises.checks and _are_unguarded(premises, shape_env):
            keep_out_of_cache()
            doubt(plan.op, shape_env)
        if theirs is not None:
            return carry_on(mode, plan.op, args, kwargs) if plan.is_mutable else theirs
    if type(result) is WithEffects and result.breaks_graph and caller.may_break_graph:
        raise UnsupportedOperatorException(plan.op)
    if not rule.cacheable or type(result) in (Resized, WithEffects):
        keep_out_of_cache()
    if remember is not None and not (premises.reads_storage or is_kept_out_of_cache()):
        remember(device, result)
    return realise(mode, device, result)


def _are_unguarded(premises: Premises, shape_env: Any) -> bool:
    """Under `mark_dynamic` eager's checks may not become guards. Generated code would then read out of bounds."""
    return not premises.may_guard(shape_env) and not all(map(is_unbacked, premises.open_checks()))


def _ask_stock(plan: Plan, mode: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """With no rule in the calls that it makes, and on aliases where it might resize an argument."""
    with stock_answers(mode):
        if plan.is_mutable:
            with mode:
                args, kwargs = tree_map_only(torch.Tensor, torch.ops.aten.detach.default, (args, kwargs))
        return carry_on(mode, plan.op, args, kwargs)
