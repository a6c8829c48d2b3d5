"""Copies into another order of dims, in a graph that is being traced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fakekernels.compat import OpOverload, disable_current_modes, disable_proxy_modes_tracing, schema_of

aten = torch.ops.aten

# Attributes of a graph while it is traced, which hold names of nodes.
TAKEN_FOR_CONTIGUOUS = "fakekernels_contiguous"
_ADDED_VIEWS = "fakekernels_views"

_FORMATS = {(0, 2, 3, 1): torch.channels_last, (0, 2, 3, 4, 1): torch.channels_last_3d}
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "seq_nr", "custom")


def _call(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


def copied_in_order(x: Any, order: list[int], call: Callable[..., Any] = _call) -> Any:
    """Autograd may take the result for a view. `call` may build graph nodes in place of tensors."""
    if order == sorted(order):
        return call(aten.clone.default, x, memory_format=torch.contiguous_format)
    copy = call(aten.clone.default, call(aten.permute.default, x, order), memory_format=torch.contiguous_format)
    return call(aten.permute.default, copy, [order.index(dim) for dim in range(len(order))])


def fresh_in_order(x: Any, order: list[int], call: Callable[..., Any] = _call, *, may_alias: bool = False) -> Any:
    """A copy that is no view, since autograd forbids some writes to those."""
    memory_format = torch.contiguous_format if order == sorted(order) else _FORMATS.get(tuple(order))
    if memory_format is None:
        return call(aten.clone.default, copied_in_order(x, order, call))
    return call(aten.contiguous.default if may_alias else aten.clone.default, x, memory_format=memory_format)


def node_maker(before: Node) -> Callable[..., Node]:
    def add(op: Any, x: Node, *args: Any, **kwargs: Any) -> Node:
        with before.graph.inserting_before(before):
            node = before.graph.call_function(op, (x, *args), kwargs)
        node.meta = {key: {**before.meta, **x.meta}[key] for key in _PROVENANCE if key in x.meta or key in before.meta}
        value = x.meta["val"]
        shape_env = getattr(getattr(value, "fake_mode", None), "shape_env", None)
        with disable_current_modes(), torch.no_grad(), shape_env.suppress_guards() if shape_env else nullcontext():
            node.meta["val"] = op(value, *args, **kwargs)
        return node

    return add


def note_view(proxy_mode: Any) -> None:
    """Of the copy just traced, if that has ended in one."""
    if (node := last_node(proxy_mode)) is not None and node.target is aten.permute.default:
        vars(node.graph).setdefault(_ADDED_VIEWS, set()).add(node.name)


def unview_results(module: GraphModule) -> None:
    """A view that conforming has added must not leave the graph as one."""
    added, output = vars(module.graph).pop(_ADDED_VIEWS, ()), module.graph.output_node()
    for node in [each for each in output.all_input_nodes if each.name in added]:
        add = node_maker(output)
        if torch.compiler.is_exporting() or not all(type(size) is int for size in node.meta["val"].shape):
            output.replace_input_with(node, add(aten.clone.default, node))
        else:  # It is free, but no core operator.
            output.replace_input_with(node, add(aten._unsafe_view.default, node, list(node.meta["val"].shape)))
        module.recompile()


def last_node(proxy_mode: Any) -> Node | None:
    return None if proxy_mode is None else next(iter(reversed(proxy_mode.tracer.graph.nodes)), None)


def drop_earlier_copy(proxy_mode: Any, mark: Node | None) -> None:
    """If the copy just traced reads another that was made since `mark`, it reads that one's source instead."""
    graph, recent = proxy_mode.tracer.graph, []
    for node in reversed(graph.nodes):
        if node is mark:
            break
        if isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable:
            return  # The source may have changed since it was copied.
        recent.append(node)
    reader = next((node for node in recent if node.target is aten.clone.default and node.kwargs), None)
    permutations: list[Node] = []
    while reader is not None and (read := reader.args[0]) in recent and len(read.users) == 1:
        if read.target is aten.clone.default:
            reader.replace_input_with(read, read.args[0])
            graph.erase_node(read)
            with disable_proxy_modes_tracing():
                for node in reversed(permutations):
                    node.meta["val"] = aten.permute.default(node.args[0].meta["val"], node.args[1])  # type: ignore[union-attr]
                    node.meta.pop("tensor_meta", None)
            return
        reader = read if read.target is aten.permute.default else None
        permutations.append(read)
