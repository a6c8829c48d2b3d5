"""Puts a trial by the real kernel into a compiled graph, before each call that Dynamo's pass has doubted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.dispatch import doubts
from fakekernels.dispatch.caller import current_caller
from fakekernels.dispatch.plan import plan_of
from fakekernels.dispatch.resolve import Waived, resolve
from fakekernels.hooks.conform.copies import last_node
from fakekernels.layouts.premises import Premises


def try_if_doubted(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    fake_mode, proxy_mode = compat.get_dispatch_mode(compat.FAKE_MODE_KEY), compat.get_proxy_mode()
    if fake_mode is None or proxy_mode is None or op not in doubts.doubted(fake_mode.shape_env):
        return
    caller, tensors = current_caller(), [x for x in compat.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    if (
        caller.is_stand_in
        or not caller.is_torch_compile
        or any(type(x) is not compat.FunctionalTensor for x in tensors)
    ):
        return
    if (is_backward := compat.current_backward() != -1) and doubts.is_under_autocast():
        return
    from fakekernels.dispatch.trial import record

    with compat.disable_functional_mode():
        args, kwargs = compat.tree_map_only(Tensor, lambda x: x.from_functional(), (args, kwargs))
        premises = Premises(lambda shape_env: False)
        with compat.disable_proxy_modes_tracing():
            answer = resolve(plan_of(str(op)), caller, args, kwargs, premises=premises)
        if isinstance(answer, Waived) or premises.open_checks():
            record(str(op), args, kwargs, with_values=isinstance(answer, Waived))
            if is_backward and (node := last_node(proxy_mode)) is not None:
                node.meta["partitioner_tag"] = "must_be_in_backward"  # It may never run.
