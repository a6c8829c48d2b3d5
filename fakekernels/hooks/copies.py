"""Copies into another order of dims, in a graph that is being traced."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fakekernels.compat import OpOverload, disable_proxy_modes_tracing, schema_of

aten = torch.ops.aten


def copied_in_order(x: Tensor, order: list[int]) -> Tensor:
    if order == sorted(order):
        return aten.clone.default(x, memory_format=torch.contiguous_format)
    copy = aten.clone.default(aten.permute.default(x, order), memory_format=torch.contiguous_format)
    return aten.permute.default(copy, [order.index(dim) for dim in range(x.ndim)])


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
    reader = next((node for node in recent if node.target is aten.clone.default), None)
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
