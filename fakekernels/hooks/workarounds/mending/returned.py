"""Results that a program returns as a custom operator gave them. Those keep their real strides, as in eager.

Inductor's graph cannot tell: a `contiguous()` that the fake made needless has left no node there. Dynamo's can.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from torch.compiler import config
from torch.fx import GraphModule, Node

from fakekernels import compat
from fakekernels.hooks.workarounds.mending.results import Result, readers


def _sources(module: GraphModule) -> Iterator[str]:
    """For each output that is an operator's own result, the operator and the path to it."""
    node: Any
    for node in compat.tree_leaves(module.graph.output_node().args):
        path: tuple[Any, ...] = ()
        while getattr(node, "target", None) is operator.getitem and isinstance(node.args[1], int):
            node, path = node.args[0], (node.args[1], *path)
        if isinstance(node, Node) and isinstance(node.target, (compat.OpOverload, compat.OpOverloadPacket)):
            yield _spelt(str(node.target), path)


def _spelt(op: str, path: tuple[Any, ...]) -> str:
    return f"<returns {'.'.join(op.split('.')[:2])} {path}>"


def noting(compile_graph: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In the tag of the caches, since two programs that differ in this can have one graph."""
    sources = _sources(module) if isinstance(module, GraphModule) else ()
    if not (noted := "".join(each for each in sources if not re.match(r"<returns (aten|prims)\.", each))):
        return compile_graph(module, *args, **kwargs)
    with config.patch(cache_key_tag=f"{config.cache_key_tag or ''}{noted}"):  # type: ignore[attr-defined]
        return compile_graph(module, *args, **kwargs)


def is_returned(result: Result) -> bool:
    """And read by nothing else, a view or the backward included."""
    graph, source = compat.V.graph, _spelt(result.op, result.path)
    if getattr(graph, "parent", None) is not None or any(each is not None for each in readers(result.buffer)):
        return False
    tensors = [each for each in graph.graph_outputs if isinstance(each, compat.IRNode) and each.has_tensor_output()]
    own = [each for each in tensors if each.maybe_get_name() == result.buffer.get_name()]
    if len(own) != 1 or isinstance(own[0], compat.ReinterpretView):
        return False
    return 0 < (config.cache_key_tag or "").count(source) == list(_sources(graph.module)).count(source)
