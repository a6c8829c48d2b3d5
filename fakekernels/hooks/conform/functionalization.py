"""Steps in above functionalization, where a call still has its in-place or out= form and its operands' aliasing.

Functionalization replaces an out tensor with the functional form's result, in that form's layout. Torch refuses many
such graphs by luck, when it compares the strides of branches, and we have lifted that refusal.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.dispatch import doubts
from fakekernels.dispatch.caller import current_caller
from fakekernels.dispatch.plan import plan_of
from fakekernels.dispatch.resolve import Answer, resolve
from fakekernels.hooks.conform import orders
from fakekernels.hooks.conform.copies import fresh_in_order
from fakekernels.hooks.conform.trials import try_if_doubted
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Premises
from fakekernels.layouts.symbolic import example_of
from fakekernels.rules.results import Resized, Spec, spec_of
from fakekernels.schemas import find_overload
from fakekernels.target import device_type

OPTIMISERS = ("aten._fused_ada", "aten._fused_sgd")
_RRELU = torch.ops.aten.rrelu_with_noise.default


def conform_functionalized(choice: Choice, edits: Edits) -> None:
    stock, has_rrelu = compat.current("functionalize"), str(_RRELU) in choice.rules
    steps = {find_overload(op) for op in choice.rules if op.startswith(OPTIMISERS) and "_." in op}

    @functools.wraps(stock)
    def functionalize(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_ruled = kwargs and isinstance(func, OpOverload) and str(func) in choice.rules
        layouts = _layouts(func, args, kwargs) if is_ruled and plan_of(str(func)).outs else []
        if doubts.by_shape_env:
            try_if_doubted(func, args, kwargs or {})
        if func is _RRELU and has_rrelu:
            args = _for_rrelu(mode, args[0]), *args[1:]
        if func in steps and all(type(x) is compat.FunctionalTensor for x in args[0]):
            return _step(functools.partial(stock, mode), func, types, args, kwargs or {})
        result = stock(mode, func, types, args, kwargs)
        for out, spec in layouts:
            _lay_out(out, spec)
        return result

    edits.replace("functionalize", functionalize)


def _step(call: Any, op: OpOverload, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Of a fused optimiser. Torch's own functionalization needs a meta kernel, and fails on an empty list."""
    functional = find_overload(str(op).replace("_.", "."))
    given = dict(zip((each.name for each in compat.schema_of(op).arguments), args, strict=False)) | kwargs
    for returned, copies in zip(
        compat.schema_of(functional).returns, call(functional, types, args, kwargs), strict=True
    ):
        for x, copy in zip(given[returned.name.removesuffix("_out")], copies, strict=True):
            call(torch.ops.aten.copy_.default, types, (x, copy), {})


def _for_rrelu(mode: Any, x: Tensor) -> Tensor:
    """`rrelu_with_noise` has a contiguous result, but the functional form that replaces it keeps its input's layout."""
    if type(x) is not compat.FunctionalTensor:  # A subclass comes here again, unwrapped.
        return x
    with mode:
        return x.contiguous() if device_type(x.device) in plan_of(str(_RRELU)).rules else x


def _layouts(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[Any, Spec]]:
    """Each out tensor, with the layout that eager leaves it in."""
    plan, tensors = plan_of(str(op)), [x for x in compat.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    is_traced = compat.get_dispatch_mode(compat.FAKE_MODE_KEY) is not None
    if not is_traced or any(type(x) is not compat.FunctionalTensor for x in tensors) or _is_sized_by_data(op):
        return []
    fake_args, fake_kwargs = compat.tree_map_only(Tensor, lambda x: x.from_functional(), (args, kwargs))
    caller = current_caller()._replace(is_stand_in=True)  # It adds no guard, and leaves any refusal to the call itself.
    with compat.disable_proxy_modes_tracing():
        answer = resolve(plan, caller, fake_args, fake_kwargs, premises=Premises(lambda shape_env: False))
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
    if not orders.address_alike(sizes, wanted, given) and dense.is_dense(sizes, wanted):
        out.replace_(fresh_in_order(x, orders.order_in(sizes, wanted)))
        out.commit_update()
        out.sync()


HOOKS = (
    Hook(
        "functionalization",
        CONFORM,
        conform_functionalized,
        edits="FunctionalTensorMode.__torch_dispatch__",
        why="Keeps eager's layout for out= tensors and rrelu, traces fused optimisers, and tries a refused call.",
        waits_for=compat.SYMBOLIC_SHAPES,
    ),
)
