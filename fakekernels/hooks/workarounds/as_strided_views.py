"""Inductor computes only the elements of the view that `as_strided` is given, and then reads the memory around them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook
from fakekernels.layouts.dense import reach
from fakekernels.layouts.symbolic import any_unbacked, examples

_NEEDS_CHECK = "fakekernels_needs_check"  # In a node's `meta`.


def install(choice: Choice, edits: Edits) -> None:
    start, lower = compat.current("start_lowering"), compat.current("lower_call")

    @functools.wraps(start)
    def start_lowering(graph: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
            _read_from_base(node)
        start(graph, gm, *args, **kwargs)

    def call_function(graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.as_strided.default and _NEEDS_CHECK in getattr(graph.current_node, "meta", ()):
            return compat.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)
        return lower(graph, target, args, kwargs)

    edits.replace("start_lowering", start_lowering)
    edits.replace("lower_call", call_function)


def _base_of(node: Any) -> Node:
    maker = node.args[0] if node.target is operator.getitem else node
    return _base_of(maker.args[0]) if getattr(maker.target, "is_view", False) else node


def _span(x: Tensor) -> range:
    start, length = examples([x.storage_offset(), reach(x.shape, x.stride())])
    return range(start, start + length)


def _read_from_base(node: Node) -> None:
    base = _base_of(node)
    result, whole = node.meta.get("val"), base.meta.get("val")
    if not (isinstance(result, Tensor) and isinstance(whole, Tensor)) or node.kwargs or result.dtype != whole.dtype:
        return
    if any_unbacked(result.storage_offset(), *result.shape, *result.stride(), *whole.shape, *whole.stride()):
        return
    read, held = _span(result), _span(whole)
    is_within = not read or (held.start <= read.start and read.stop <= held.stop)
    if base.op == "placeholder":
        if not is_within:  # No guard holds the size of an input's storage, so the real kernel must check it.
            node.meta[_NEEDS_CHECK] = True
    elif is_within and not held.start and base is not node.args[0]:
        node.args = base, *node.args[1:3], result.storage_offset()


def repro() -> None:
    def read(x: torch.Tensor) -> torch.Tensor:
        return (x * 2)[:, ::2].as_strided((6,), (1,)) + 0

    x = torch.arange(24.0).view(4, 6)
    torch.testing.assert_close(torch.compile(read)(x), read(x))


HOOK = Hook(
    "as_strided_views",
    WORKAROUND,
    install,
    edits="the operand and the lowering of as_strided in Inductor",
    why="On a view, or beyond an input's own elements, it silently reads other memory than eager.",
    waits_for=compat.INDUCTOR_GRAPH,
    repro=repro,
)
