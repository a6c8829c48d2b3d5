"""Makes a traced graph say which layouts it relies on, wherever a tensor may come in another.

A trace drops `contiguous()` and records bare views on the word of the fake strides. Two kinds of tensor may not have
them when the graph runs, or is traced again:

- in an exported graph, one for which stock predicts others than our rules do, since the program may be loaded without
  the package, or moved to another device;
- the result of a branch or a loop, where data decides among layouts.

Such a tensor is put into its traced layout for the nodes that rely on that, and is left alone for all others.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from fakekernels import compat
from fakekernels.compat import OpOverload, schema_of, tree_leaves
from fakekernels.hooks.conform import orders, stock_layouts
from fakekernels.hooks.conform.copies import TAKEN_FOR_CONTIGUOUS
from fakekernels.schemas import out_names

TAKES_ANY_CARRY = "fakekernels_takes_any_carry"  # In the `meta` of a loop's body.

_ANY = object()  # In place of other strides, where they are not known.
_LOOPS = ("while_loop", "while_loop_stack_output", "scan")
_VIEWS = ("view", "view_as", "view_as_complex", "view_copy")
_READ_MEMORY = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize_", "set_", "sym_stride")


def make_layouts_explicit(module: GraphModule, pre_dispatch: bool) -> None:
    is_exported = torch.compiler.is_exporting()
    if is_exported or any(isinstance(each, GraphModule) for each in module.children()):
        _Pass(module, pre_dispatch, is_exported).run()


def _tensors(node: Node) -> list[Tensor]:
    return [x for x in tree_leaves(node.meta.get("val")) if orders.is_plain(x)]


def _share_memory(one: Node, other: Node) -> bool:
    return any(compat.is_alias_of(x, y) for x in _tensors(one) for y in _tensors(other))


def _name(node: Node) -> str:
    """Of an aten operator, without its overload."""
    is_aten = isinstance(node.target, OpOverload) and node.target.namespace == "aten"
    return str(node.target).split(".")[1] if is_aten else ""


def reads_memory(node: Node) -> bool:
    return _name(node) in _READ_MEMORY


def _lays_out_anew(node: Node) -> bool:
    """An out= form whose out tensors nothing else has seen. Its results are as fresh as the functional form's."""
    outs: list[Any] = [node.kwargs.get(name) for name in out_names(node.target)] if _name(node) else []
    are_own = all(isinstance(each, Node) and each.op == "call_function" and len(each.users) == 1 for each in outs)
    return bool(outs) and are_own and not any(_share_memory(each, x) for each in outs for x in each.all_input_nodes)


def _addresses_alike(x: Tensor, strides: Any) -> bool:
    if strides is _ANY:
        return False
    own = stock_layouts.example_of(x)
    return orders.address_alike(own.sizes, own.strides, strides or own.strides)


def _differ(one: Any, other: Any) -> bool:
    return orders.is_plain(one) and orders.is_plain(other) and orders.order_of(one) != orders.order_of(other)


def _values(nodes: Iterable[Any]) -> list[Any]:
    return [each.meta.get("val") if isinstance(each, Node) else each for each in nodes]


class _Pass:
    def __init__(self, module: GraphModule, pre_dispatch: bool, is_exported: bool) -> None:
        self.module, self.pre_dispatch, self.is_exported = module, pre_dispatch, is_exported
        self.others: dict[Node, list[Any]] = {}  # For each of a node's results, the strides that it may have instead.
        self.restored: dict[Node, Node] = {}
        nodes = module.graph.nodes
        self.writes = [x for x in nodes if isinstance(x.target, OpOverload) and schema_of(x.target).is_mutable]

    def run(self, unsure: Iterable[Node] = ()) -> list[bool]:
        """Returns which of the graph's results may have another layout."""
        self.others = {each: [_ANY] for each in unsure if _tensors(each)}
        contiguous, graph = vars(self.module.graph).pop(TAKEN_FOR_CONTIGUOUS, ()), self.module.graph
        for node in list(graph.nodes):
            if node.op == "call_function":
                self._follow(node)
            if node.name in contiguous and self._is_in_doubt(node):
                self._restore(node)
        if self.restored:
            self.module.recompile()
        return [isinstance(each, Node) and self._is_in_doubt(each) for each in tree_leaves(graph.output_node().args)]

    def _is_in_doubt(self, node: Node) -> bool:
        pairs = zip(tree_leaves(node.meta.get("val")), self.others.get(node, ()), strict=False)
        return any(orders.is_plain(x) and not _addresses_alike(x, strides) for x, strides in pairs)

    def _follow(self, node: Node) -> None:
        if node.target is operator.getitem:
            source, at = node.args
            if source in self.others and isinstance(at, int) and isinstance(node.meta.get("val"), Tensor):
                self.others[node] = [self.others[source][at]]  # type: ignore[index]
            return
        for source in node.all_input_nodes:
            if source in node.all_input_nodes and self._is_in_doubt(source) and self._relies_on(node, source):
                self._restore(source, node)
        others = self._other_results(node)
        if others is None:  # Stock refuses these operands, or has no fake.
            for source in node.all_input_nodes:
                if source in node.all_input_nodes and self._is_in_doubt(source):
                    self._restore(source, node)
        elif any(others):
            self.others[node] = others

    def _relies_on(self, node: Node, source: Node) -> bool:
        name, is_unknown = _name(node), _ANY in self.others[source]
        if reads_memory(node):
            return not is_unknown  # Then the memory is as eager leaves it.
        if name in ("sym_size", "sym_numel", "_assert_tensor_metadata", "_to_copy"):
            return False
        # Composites make their operands contiguous for the private kernels that they call.
        is_private = name.startswith(("_", "native_", "cudnn_")) or name.endswith("backward")
        return not name or (is_unknown and name in _VIEWS) or (is_private and (is_unknown or name != "_unsafe_view"))

    def _other_results(self, node: Node) -> list[Any] | None:
        results, given = (
            tree_leaves(node.meta.get("val")),
            [each for each in node.all_input_nodes if each in self.others],
        )
        if not _tensors(node):
            return []
        if not isinstance(node.target, OpOverload):
            return self._of_subgraphs(node, results)
        is_laid_out = (
            node.kwargs.get("memory_format") not in (None, torch.preserve_format) or _name(node) == "contiguous"
        )
        if any(_ANY in self.others[each] for each in given):
            return [] if is_laid_out or reads_memory(node) else [_ANY] * len(results)
        if node in self.writes:
            if torch.Tag.inplace_view in node.target.tags:
                return None
            if not out_names(node.target) and any(_share_memory(each, node) for each in node.all_input_nodes):
                return next((self.others[each] for each in given if _share_memory(each, node)), [])
        if is_laid_out and _name(node) == "clone":
            return []
        if not self.is_exported or (not given and (node.target.is_view or _name(node) in ("", "empty_strided"))):
            return []
        theirs = stock_layouts.predicted(node, self.others)
        if theirs is None or len(theirs) != len(results):
            return None
        return [
            strides if orders.is_plain(x) and strides and len(strides) == x.ndim and strides != _strides(x) else None
            for x, strides in zip(results, theirs, strict=True)
        ]

    def _of_subgraphs(self, node: Node, results: list[Any]) -> list[Any]:
        attributes = (
            getattr(self.module, str(each.target), None) for each in node.all_input_nodes if each.op == "get_attr"
        )
        graphs = [each for each in attributes if isinstance(each, GraphModule)]
        kind, unsure = getattr(node.target, "__name__", ""), [False] * len(results)
        carries = len(node.args[1 if kind == "scan" else 2]) if kind in _LOOPS else 0  # type: ignore[arg-type]
        is_relaid = False
        for graph in reversed(graphs):  # A loop's body comes before its condition.
            inputs = graph.graph.find_nodes(op="placeholder")[:carries]
            outputs = _values(tree_leaves(graph.graph.output_node().args))
            if graph is graphs[-1]:
                is_relaid = any(map(_differ, _values(inputs), outputs))
            in_doubt = _Pass(graph, self.pre_dispatch, self.is_exported).run(inputs if is_relaid else ())
            graph.meta[TAKES_ANY_CARRY] = is_relaid
            if len(outputs) == len(results) and (not carries or graph is graphs[-1]):
                rows = zip(unsure, in_doubt, outputs, results, strict=True)
                unsure = [was or now or is_relaid or _differ(one, other) for was, now, one, other in rows]
        return [_ANY if each else None for each in unsure]

    def _restore(self, node: Node, user: Node | None = None) -> None:
        """For that user alone, or for all, as it must be where the tensor's aliases matter."""
        x = node.meta["val"]
        if not isinstance(x, Tensor):
            return
        is_read_raw = user is not None and reads_memory(user)
        is_written = any(each > node and _share_memory(node, each) for each in self.writes)
        if is_read_raw or not orders.is_dense(x) or is_written:
            user = None
            while base := next((each for each in _sources(node) if _share_memory(each, node)), None):
                node = base
            for alias in [each for each in self.others if _share_memory(each, node) and each.target is not None]:
                if isinstance(alias.meta["val"], Tensor):
                    del self.others[alias]
        users = [user] if user is not None else list(node.users)
        if node not in self.restored:
            first = next(each for each in _after(node) if each.op != "placeholder")
            self.restored[node] = orders.insert_fresh(node, first, may_alias=self.pre_dispatch)
        for each in users:
            if each not in _made_from(self.restored[node], node):
                each.replace_input_with(node, self.restored[node])


def _strides(x: Tensor) -> stock_layouts.Strides:
    return stock_layouts.example_of(x).strides


def _sources(node: Node) -> list[Node]:
    """The single tensors that it is made from, also by way of a list such as `split`'s."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    found = [] if _lays_out_anew(maker) else maker.all_input_nodes
    return [each for each in found if isinstance(each.meta.get("val"), Tensor)]


def _after(node: Node) -> Iterable[Node]:
    while True:
        yield (node := node.next)


def _made_from(copy: Node, source: Node) -> list[Node]:
    return [] if copy is source else [copy, *_made_from(copy.all_input_nodes[0], source)]
