"""Gives the result of `cond` or `switch` one layout where the branches differ in theirs.

It is one branch's: that which stock predicts too if there is one, since the program's later views may rely on it.
Inductor has one layout for a buffer, so in its graphs another branch ends in a copy. All others run as written.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import tree_flatten, tree_leaves, tree_structure, tree_unflatten
from fakekernels.dispatch.caller import current_caller
from fakekernels.dispatch.deferral import stock_answers
from fakekernels.hooks.conform import orders

Branch = Callable[..., Any]
Merge = Callable[[Sequence[Branch]], Any]  # Stock's fake kernel, given all but the branches.


def fake_cond(stock: Any, mode: Any, pred: Any, true_fn: Branch, false_fn: Branch, operands: Any) -> Any:
    return _fake(lambda branches: stock(mode, pred, *branches, operands), mode, [true_fn, false_fn], operands)


def fake_switch(stock: Any, mode: Any, index: Any, branches: Sequence[Branch], operands: Any) -> Any:
    return _fake(lambda branches: stock(mode, index, branches, operands), mode, branches, operands)


def _fake(merge: Merge, mode: Any, branches: Sequence[Branch], operands: Any) -> Any:
    results: list[Any] = []

    def watched(branch: Branch) -> Branch:
        def run(*args: Any) -> Any:
            results.append(branch(*args))
            return results[-1]

        return run

    try:
        with _symbols_dropped_on_failure(mode):
            return merge([watched(branch) for branch in branches])
    except Exception:
        structures = [tree_structure(each) for each in results]
        if len(results) < len(branches) or any(each != structures[0] for each in structures):
            raise
    expected = _stocks_results(mode, branches[0], operands)
    merged = []
    for place, outputs in enumerate(zip(*map(tree_leaves, results), strict=True)):
        try:
            with _symbols_dropped_on_failure(mode):
                merged.append(_merge_values(merge, outputs))
            continue
        except Exception:
            if not all(map(orders.is_plain, outputs)):
                raise
        candidates = list(map(orders.order_of, outputs))
        stocks = orders.order_of(expected[place]) if expected else None
        order = stocks if stocks is not None and stocks in candidates else candidates[0]
        merged.append(_merge_in_order(merge, mode, outputs, order))
        for branch in branches:
            _end_in_order(branch, place, order)
    return tree_unflatten(merged, structures[0])


@contextlib.contextmanager
def _symbols_dropped_on_failure(mode: Any) -> Iterator[None]:
    """A merge makes a symbol for each size that differs, and the tracer insists on finding each in the result."""
    count = len(mode.shape_env.pending_fresh_unbacked_symbols) if mode.shape_env else 0
    try:
        yield
    except Exception:
        if mode.shape_env:
            del mode.shape_env.pending_fresh_unbacked_symbols[count:]
        raise


def _merge_values(merge: Merge, outputs: Sequence[Any]) -> Any:
    return merge([lambda *_, output=output: [output] for output in outputs])[0]


def _merge_in_order(merge: Merge, mode: Any, outputs: Sequence[Tensor], order: orders.Order) -> Tensor:
    """Stock still merges the sizes and compares all else, on tensors whose strides cannot differ."""
    with mode:
        blanks = [torch.empty_strided(x.shape, [0] * x.ndim, dtype=x.dtype, device=x.device) for x in outputs]
    x = _merge_values(merge, blanks)
    with mode:
        return torch.empty_strided(x.shape, orders.strides_in(order, x.shape), dtype=x.dtype, device=x.device)


def _stocks_results(mode: Any, branch: Branch, operands: Any) -> list[Any] | None:
    with contextlib.ExitStack() as stack:
        if mode.shape_env:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            stack.enter_context(mode.shape_env.suppress_guards())
        with stock_answers(mode), mode, contextlib.suppress(Exception):
            return tree_leaves(branch(*operands))
    return None


def _end_in_order(branch: Branch, place: int, order: orders.Order) -> None:
    """A tracer has made its graphs of the branches by the time that it asks for the result."""
    is_inductors = current_caller().is_compiler and compat.current("make_fx_tracer") is not None
    if not is_inductors or not isinstance(branch, torch.fx.GraphModule):
        return
    output = branch.graph.output_node()
    leaves, structure = tree_flatten(output.args)
    x = leaves[place].meta.get("val")
    if x is None or (orders.is_in_order(x, order) and compat.statically_known_true(x.storage_offset() == 0)):
        return
    leaves[place] = orders.insert_copy(leaves[place], order, before=output)
    output.args = tree_unflatten(leaves, structure)
    branch.recompile()
