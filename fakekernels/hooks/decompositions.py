"""Has every decomposition conform to the rule of the operator that it replaces."""

from __future__ import annotations

import functools
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from fakekernels.hooks.edits import replace_attribute, replace_item
from fakekernels.schemas import dotted


def conform_traced(ops: Collection[str], undo: ExitStack) -> None:
    """The decompositions that make_fx is given, which is how Inductor and export apply theirs."""
    from torch.fx.experimental import proxy_tensor

    decompose = proxy_tensor.maybe_handle_decomp

    def maybe_handle_decomp(proxy_mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        if proxy_mode.decomp_layers or proxy_mode.pre_dispatch:
            return decompose(proxy_mode, op, args, kwargs)
        from fakekernels.hooks import conform

        return conform.to_rule_traced(decompose, proxy_mode, op, args, kwargs, ops)

    replace_attribute(proxy_tensor, "maybe_handle_decomp", maybe_handle_decomp, undo)


def conform_dispatched(ops: Collection[str], undo: ExitStack) -> None:
    """The decompositions that the Python dispatcher runs in place of autograd, above the fake mode."""
    for op in list(decomposition_table):
        if not isinstance(op, OpOverload) or dotted(op._name).replace(".vec", ".default") not in ops:
            continue
        for key in op.py_kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}:
            op._dispatch_cache.clear()
            undo.callback(op._dispatch_cache.clear)
            replace_item(op.py_kernels, key, functools.partial(_run_conformed, op, op.py_kernels[key], ops), undo)


def _run_conformed(op: OpOverload, decomposition: Any, ops: Collection[str], /, *args: Any, **kwargs: Any) -> Any:
    from fakekernels.hooks import conform

    conformer = conform.to_upsampler if op._overloadname == "vec" else conform.to_rule
    return conformer(decomposition, op, args, kwargs, ops)
