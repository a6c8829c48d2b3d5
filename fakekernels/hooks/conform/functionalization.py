"""Keeps an out tensor in eager's layout where functionalization replaces it with the functional form's result.

Torch refuses many such graphs by luck, when it compares the strides of branches, and we have lifted that refusal.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.dispatch.caller import current_caller
from fakekernels.dispatch.plan import plan_of
from fakekernels.dispatch.resolve import Answer, resolve
from fakekernels.hooks.conform.copies import fresh_in_order
from fakekernels.hooks.edits import Edits
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Premises
from fakekernels.layouts.symbolic import example_of
from fakekernels.rules.results import Resized, Spec, spec_of


def keep_out_layouts(ops: Collection[str], edits: Edits) -> None:
    stock = compat.current("functionalize")

    @functools.wraps(stock)
    def functionalize(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_ruled = kwargs and isinstance(func, OpOverload) and str(func) in ops
        layouts = _layouts(func, args, kwargs) if is_ruled and plan_of(str(func)).outs else []
        result = stock(mode, func, types, args, kwargs)
        for out, spec in layouts:
            _lay_out(out, spec)
        return result

    edits.replace("functionalize", functionalize)


def _layouts(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[Any, Spec]]:
    """Each out tensor, with the layout that eager leaves it in."""
    plan, tensors = plan_of(str(op)), [x for x in compat.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    is_traced = compat.get_dispatch_mode(compat.FAKE_MODE_KEY) is not None
    if not is_traced or any(type(x) is not compat.FunctionalTensor for x in tensors) or _is_sized_by_data(op):
        return []
    fakes = compat.tree_map_only(Tensor, lambda x: x.from_functional(), (args, kwargs))
    caller = current_caller()._replace(is_stand_in=True)  # It adds no guard, and leaves any refusal to the call itself.
    with compat.disable_proxy_modes_tracing():
        answer = resolve(plan, caller, *fakes, premises=Premises(lambda shape_env: False))
    if not isinstance(answer, Answer):
        return []
    results = answer.result if type(answer.result) is tuple else [answer.result]
    return [
        (kwargs[name], each.spec if isinstance(each, Resized) else spec_of(each))
        for name, each in zip(plan.outs, results, strict=False)
        if isinstance(each, (Resized, Tensor))
    ]


def _is_sized_by_data(op: OpOverload) -> bool:
    return torch.Tag.dynamic_output_shape in getattr(op.overloadpacket, "default", op).tags


def _lay_out(out: Any, spec: Spec) -> None:
    x = out.from_functional()
    sizes, wanted, given = ([*map(example_of, each)] for each in (spec.sizes, spec.strides, x.stride()))
    if any(type(each) is not int for each in (*sizes, *wanted, *given)) or sizes != list(map(example_of, x.shape)):
        return
    moves = 0 not in sizes and any(size > 1 and a != b for size, a, b in zip(sizes, wanted, given, strict=True))
    if moves and dense.is_dense(sizes, wanted):
        out.replace_(fresh_in_order(x, sorted(range(x.ndim), key=lambda dim: (-wanted[dim], sizes[dim] == 1))))
        out.commit_update()
        out.sync()
