"""Runs calls as one graph, in eager or through torch.compile."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule

from fakekernels import compat, mending
from fakekernels.check.model.calls import Describer, Outcome, leaves
from fakekernels.check.model.cases import WITH_GRADIENT, Case, tensors_in
from fakekernels.errors import UsageError


class GraphRun(NamedTuple):
    outcome: Outcome
    values: list[Any]  # The outputs, the tensor arguments afterwards, and the gradients.


def _inputs(case: Case) -> list[Tensor]:
    tensors = case.build()
    # Only the first: statistics, weights of a loss and the like are not differentiable.
    if case.variant.endswith(WITH_GRADIENT):
        tensors[0].requires_grad_()
    return tensors


def graph_of(cases: Sequence[Case]) -> GraphModule:
    graph = torch.fx.Graph()
    inputs = [
        [graph.placeholder(f"x{at}_{index}") for index in range(len(case.values))] for at, case in enumerate(cases)
    ]
    calls = [
        graph.call_function(case.call.overload, *case.call.bind(own)) for case, own in zip(cases, inputs, strict=True)
    ]
    graph.output(tuple(calls))
    return GraphModule(torch.nn.Module(), graph)


@mending.refused()
def run_graph(cases: Sequence[Case], function: Callable[..., Any]) -> list[GraphRun]:
    inputs = [_inputs(case) for case in cases]
    results = function(*itertools.chain.from_iterable(inputs))
    runs, roots, seeds, leaves_of = [], [], [], {}
    for index, (tensors, result) in enumerate(zip(inputs, results, strict=True)):
        runs.append(GraphRun(Describer().outcome([], result), [*leaves(result), *tensors]))
        outputs = [each for each in tensors_in(result) if each.requires_grad]
        if outputs and cases[index].variant.endswith(WITH_GRADIENT):
            leaves_of[index] = tensors[0]
            roots += outputs
            seeds += [torch.arange(1, each.numel() + 1).view(each.shape).sin().to(each) for each in outputs]
    if roots:
        for index, gradient in zip(leaves_of, torch.autograd.grad(roots, list(leaves_of.values()), seeds), strict=True):
            runs[index].values.append(gradient)
    return runs


def compile_function(function: Callable[..., Any], dynamic: bool) -> Callable[..., Any]:
    """One whole graph, or an error: a silent fall back to eager would pass any check."""

    def compiled(*args: Any) -> Any:
        torch.compiler.reset()
        with compat.dynamo_config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
            return torch.compile(function, fullgraph=True, dynamic=dynamic)(*args)

    return compiled


def require_compiler() -> None:
    """With Dynamo switched off, a check would compare eager with eager."""
    graphs: list[GraphModule] = []

    def backend(graph: GraphModule, inputs: Any) -> GraphModule:
        graphs.append(graph)
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    torch.compiler.reset()
    if not graphs:
        raise UsageError("nothing can be compiled: Dynamo is switched off, as by TORCHDYNAMO_DISABLE or a stance")


def describe_failure(error: Exception) -> str:
    return str(Outcome.of_error(getattr(error, "inner_exception", error)))
