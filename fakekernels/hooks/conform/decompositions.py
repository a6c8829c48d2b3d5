"""Has every decomposition conform to the rule of the operator that it replaces."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import DispatchKey, OpOverload, dispatch_cache_of, qualified_name_of
from fakekernels.dispatch.caller import as_compiler
from fakekernels.dispatch.plan import plan_of
from fakekernels.hooks.edits import Edits
from fakekernels.schemas import dotted
from fakekernels.target import device_type


def conform_traced(ops: Collection[str], edits: Edits) -> None:
    """The decompositions that make_fx is given, which is how Inductor and export apply theirs."""
    decompose = functools.partial(as_compiler, compat.current("maybe_handle_decomp"))

    def maybe_handle_decomp(proxy_mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        if proxy_mode.decomp_layers or proxy_mode.pre_dispatch:
            return decompose(proxy_mode, op, args, kwargs)
        from fakekernels.hooks.conform import results

        return results.to_rule_traced(decompose, proxy_mode, op, args, kwargs, ops)

    edits.replace("maybe_handle_decomp", maybe_handle_decomp)


def conform_dispatched(ops: Collection[str], edits: Edits) -> None:
    """The decompositions that the Python dispatcher runs in place of autograd, above the fake mode."""
    for op in list(compat.decomposition_table):
        if not isinstance(op, OpOverload) or dotted(qualified_name_of(op)).replace(".vec", ".default") not in ops:
            continue
        for key in op.py_kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}:
            dispatch_cache_of(op).clear()
            edits.on_undo(dispatch_cache_of(op).clear)
            edits.set_item(op.py_kernels, key, functools.partial(_run_conformed, op, op.py_kernels[key], ops))


def conform_functionalized(ops: Collection[str], edits: Edits) -> None:
    """`rrelu_with_noise` has a contiguous result, but the functional form that replaces it keeps its input's layout."""
    op, stock = torch.ops.aten.rrelu_with_noise.default, compat.current("functionalize")

    @functools.wraps(stock)
    def functionalize(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is op and type(x := args[0]) is compat.FunctionalTensor:  # A subclass comes here again, unwrapped.
            with mode:
                args = x.contiguous() if device_type(x.device) in plan_of(str(op)).rules else x, *args[1:]
        return stock(mode, func, types, args, kwargs)

    if str(op) in ops:
        edits.replace("functionalize", functionalize)


def _run_conformed(op: OpOverload, decomposition: Any, ops: Collection[str], /, *args: Any, **kwargs: Any) -> Any:
    from fakekernels.hooks.conform import results

    conformer = results.to_upsampler if compat.overload_name_of(op) == "vec" else results.to_rule
    return conformer(decomposition, op, args, kwargs, ops)
