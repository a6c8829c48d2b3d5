"""All that a trace leaves behind, as text: to show that the fast paths change none of it."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from fakekernels.compat import aot_autograd, make_fx, maybe_mark_dynamic, tree_leaves
from fakekernels.hooks import install

Trace = Callable[[torch.nn.Module, Sequence[Tensor], Sequence[int]], list[GraphModule]]

_PRINTED = ("val", "example_value", "tensor_meta", "stack_trace", "torch_fn", "unbacked_bindings")
_ADDRESS = re.compile(r"0x[0-9a-f]+|\d{12,}|(?<=<eval_with_key>)\.\d+")


def _export(module: torch.nn.Module, inputs: Sequence[Tensor], dims: Sequence[int]) -> list[GraphModule]:
    shapes = [dict.fromkeys(dims, torch.export.Dim.AUTO) for _ in inputs]
    program = torch.export.export(module, tuple(inputs), dynamic_shapes=shapes)
    return [program.graph_module, program.run_decompositions().graph_module]


def _make_fx(module: torch.nn.Module, inputs: Sequence[Tensor], dims: Sequence[int]) -> list[GraphModule]:
    return [make_fx(module, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*inputs)]


def _compile(module: torch.nn.Module, inputs: Sequence[Tensor], dims: Sequence[int]) -> list[GraphModule]:
    graphs: list[GraphModule] = []

    def keep(graph: GraphModule, _: Any) -> Any:
        graphs.append(graph)
        return graph.forward

    def backend(graph: GraphModule, examples: Any) -> Any:
        graphs.append(graph)
        return aot_autograd(fw_compiler=keep, bw_compiler=keep)(graph, examples)

    for x in inputs:
        maybe_mark_dynamic(x, list(dims))
    torch.compiler.reset()
    results = tree_leaves(torch.compile(module, backend=backend)(*inputs))
    if sums := [x.sum() for x in results if x.requires_grad]:
        torch.autograd.backward(sums)
    return graphs


WAYS: dict[str, Trace] = {"export": _export, "make_fx": _make_fx, "compile": _compile}


def both_ways(module: torch.nn.Module, inputs: Sequence[Tensor], dims: Sequence[int], way: str) -> list[list[str]]:
    """The transcripts with the fast paths off, and on."""
    choice, transcripts = install.active(), []
    try:
        for is_fast in (False, True):
            install.activate(choice._replace(fast=is_fast))
            transcripts.append(transcript(module, inputs, dims, way))
    finally:
        install.activate(choice)
    return transcripts


def transcript(module: torch.nn.Module, inputs: Sequence[Tensor], dims: Sequence[int], way: str) -> list[str]:
    """The nodes with their names and metadata, then the guards and ranges. Or the type of the error."""
    try:
        graphs = WAYS[way](module, copy.deepcopy(inputs), dims)
    except Exception as error:
        return [type(error).__name__]
    parts = [part for graph in graphs for part in graph.modules() if isinstance(part, GraphModule)]
    nodes = [node for part in parts for node in part.graph.nodes]
    values = tree_leaves([node.meta.get(key) for node in nodes for key in _PRINTED[:2]])
    modes = (getattr(value, "fake_mode", None) for value in values)
    envs = {id(mode.shape_env): mode.shape_env for mode in modes if mode is not None and mode.shape_env is not None}
    lines = [*map(_line, nodes), *(line for env in envs.values() for line in _knowledge(env))]
    return [_ADDRESS.sub("", line) for line in lines]


def _line(node: Any) -> str:
    notes = {key: list(map(_value, tree_leaves(node.meta[key]))) for key in _PRINTED if key in node.meta}
    return f"{node.format_node()} {sorted(node.meta)} {notes}"


def _value(x: Any) -> str:
    if not isinstance(x, Tensor):
        return str(x)
    layout = x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()
    return f"{x.dtype} {x.device} {layout} {x.requires_grad} {x.is_conj()} {x.is_neg()}"


def _knowledge(env: Any) -> Iterator[str]:
    """Each guard once: torch repeats one whenever it has dropped out of a cache."""
    yield from dict.fromkeys(f"guard {guard.expr}" for guard in env.guards)
    yield from (f"assert {each.expr}" for group in env.deferred_runtime_asserts.values() for each in group)
    yield from (f"{symbol} in {bounds}" for symbol, bounds in env.var_to_range.items())
    yield from (f"{symbol} is {value}" for symbol, value in env.replacements.items())
