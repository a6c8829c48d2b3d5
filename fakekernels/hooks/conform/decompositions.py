"""Has every decomposition conform to the rule of the operator that it replaces."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from fakekernels import compat
from fakekernels.compat import DispatchKey, OpOverload, dispatch_cache_of, qualified_name_of
from fakekernels.dispatch.caller import as_compiler
from fakekernels.hooks.conform import results
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook
from fakekernels.schemas import dotted


def conform_traced(choice: Choice, edits: Edits) -> None:
    """The decompositions that make_fx is given, which is how Inductor and export apply theirs."""
    decompose = functools.partial(as_compiler, compat.current("maybe_handle_decomp"))

    def maybe_handle_decomp(proxy_mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        if proxy_mode.decomp_layers or proxy_mode.pre_dispatch:
            return decompose(proxy_mode, op, args, kwargs)
        return results.to_rule_traced(decompose, proxy_mode, op, args, kwargs, choice.rules)

    edits.replace("maybe_handle_decomp", maybe_handle_decomp)


def conform_dispatched(choice: Choice, edits: Edits) -> None:
    """The decompositions that the Python dispatcher runs in place of autograd, above the fake mode."""
    for op in list(compat.decomposition_table):
        if (
            not isinstance(op, OpOverload)
            or dotted(qualified_name_of(op)).replace(".vec", ".default") not in choice.rules
        ):
            continue
        for key in op.py_kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}:
            dispatch_cache_of(op).clear()
            edits.on_undo(dispatch_cache_of(op).clear)
            edits.set_item(op.py_kernels, key, functools.partial(_run_conformed, op, op.py_kernels[key], choice.rules))


def _run_conformed(op: OpOverload, decomposition: Any, ops: Collection[str], /, *args: Any, **kwargs: Any) -> Any:
    conformer = results.to_upsampler if compat.overload_name_of(op) == "vec" else results.to_rule
    return conformer(decomposition, op, args, kwargs, ops)


HOOKS = (
    Hook(
        "traced_decompositions",
        CONFORM,
        conform_traced,
        edits="proxy_tensor.maybe_handle_decomp",
        why="Has a decomposition end in the layout and dtype of its operator's rule.",
    ),
    Hook(
        "dispatched_decompositions",
        CONFORM,
        conform_dispatched,
        edits="the Python dispatcher's decompositions",
        why="Has a decomposition above autograd end in the layout and dtype of its operator's rule.",
    ),
)
