"""Keeps each carry of `while_loop` and `scan` in the layout that it starts in.

That is for the fakes, and for Inductor, which has one layout for a buffer: there a body that returns another ends in a
copy. Other graphs run as they are written, and `explicit_layouts.py` protects their views.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import disable_current_modes, run_with_interpreter, tree_flatten, tree_unflatten
from fakekernels.dispatch.caller import current_caller
from fakekernels.hooks.conform import orders
from fakekernels.hooks.conform.copies import copied_in_order
from fakekernels.hooks.conform.explicit_layouts import TAKES_ANY_CARRY

Body = Callable[..., Any]


def fake_while_loop(
    stock: Any, mode: Any, cond_fn: Any, body_fn: Body, carried_inputs: Any, *rest: Any, **options: Any
) -> Any:
    return stock(mode, cond_fn, _keeping_layouts(body_fn, len(carried_inputs)), carried_inputs, *rest, **options)


def trace_while_loop(
    stock: Any, mode: Any, cond_fn: Any, body_fn: Body, carried_inputs: Any, *rest: Any, **options: Any
) -> Any:
    if not current_caller().is_compiler:
        return stock(mode, cond_fn, body_fn, carried_inputs, *rest, **options)
    replaced: set[int] = set()
    result = stock(
        mode,
        cond_fn,
        _keeping_layouts(_traceable(body_fn), len(carried_inputs), replaced),
        carried_inputs,
        *rest,
        **options,
    )
    # The body was traced on dense copies, and Inductor would write its results with the strides of the originals.
    if gapped := [
        i for i in sorted(replaced) if orders.is_plain(carried_inputs[i]) and not orders.is_dense(carried_inputs[i])
    ]:
        node = next(node for node in reversed(mode.tracer.graph.nodes) if "while_loop" in str(node.target))
        starts = list(node.args[2])
        for i in gapped:
            with disable_current_modes():
                order = orders.order_of(carried_inputs[i].clone())
            starts[i] = orders.insert_copy(starts[i], order, before=node)
        node.update_arg(2, tuple(starts))
    return result


def fake_scan(stock: Any, mode: Any, combine_fn: Body, init: Any, *rest: Any, **options: Any) -> Any:
    return stock(mode, _keeping_layouts(combine_fn, len(init)), init, *rest, **options)


def trace_scan(stock: Any, mode: Any, combine_fn: Body, init: Any, *rest: Any, **options: Any) -> Any:
    if current_caller().is_compiler:
        combine_fn = _keeping_layouts(_traceable(combine_fn), len(init))
    return stock(mode, combine_fn, init, *rest, **options)


def run_while_loop(stock: Any, cond_fn: Any, body_fn: Body, carried_inputs: Any, *rest: Any, **options: Any) -> Any:
    if not options.get("mutated_arg_indices"):
        body_fn = _fed_as_traced(body_fn, len(carried_inputs))
    return stock(cond_fn, body_fn, carried_inputs, *rest, **options)


def run_scan(stock: Any, combine_fn: Body, init: Any, *rest: Any, **options: Any) -> Any:
    return stock(_fed_as_traced(combine_fn, len(init)), init, *rest, **options)


def _fed_as_traced(body: Body, count: int) -> Body:
    """In eager, autograd traces a body by itself, and nothing compares the carries that go in and come out."""
    if not isinstance(body, torch.fx.GraphModule) or body.meta.get(TAKES_ANY_CARRY):
        return body
    examples = [node.meta.get("val") for node in body.graph.find_nodes(op="placeholder")[:count]]
    traced = {i: orders.order_of(x) for i, x in enumerate(examples) if orders.is_plain(x) and orders.is_dense(x)}

    def run(*args: Any) -> Any:
        inputs = list(args)
        for i, order in traced.items():
            if orders.is_plain(args[i]) and not args[i].permute(order).is_contiguous():
                inputs[i] = copied_in_order(args[i], order)
        return body(*inputs)

    return run if traced else body


def _traceable(body: Body) -> Body:
    """Torch carries over the metadata of a graph's nodes only if it can see that the body is a graph."""
    return run_with_interpreter(body)


def _keeping_layouts(body: Body, count: int, replaced: set[int] | None = None) -> Body:
    @functools.wraps(body, updated=())  # A traced graph names its inputs after the parameters.
    def run(*args: Any) -> Any:
        result = body(*args)
        leaves, structure = tree_flatten(result)
        is_changed = False
        for i, (old, new) in enumerate(zip(args[:count], leaves, strict=False)):
            if new is old or not (orders.is_plain(old) and orders.is_plain(new)) or old.ndim != new.ndim:
                continue
            if replaced is not None:
                replaced.add(i)
            if not _can_follow(old, new):
                leaves[i], is_changed = copied_in_order(new, orders.order_of(old)), True
        return tree_unflatten(leaves, structure) if is_changed else result

    return run


def _can_follow(old: Tensor, new: Tensor) -> bool:
    if (old.is_conj(), old.is_neg()) == (new.is_conj(), new.is_neg()) and orders.are_equal(old.stride(), new.stride()):
        return True
    return orders.is_in_order(new, orders.order_of(old))
