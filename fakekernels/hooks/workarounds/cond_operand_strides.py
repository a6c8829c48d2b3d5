"""Inductor lowers the branches of `cond` for their operands' traced strides, but passes them in any layout."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    for name in compat.higher_order_ops.keys() & {"cond", "switch"}:
        if (op := compat.higher_order_ops[name]) in compat.lowerings:
            edits.set_item(compat.lowerings, op, functools.partial(_lowered, compat.lowerings[op]))


def _lowered(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    traced = [getattr(each, "meta", {}).get("val") for each in compat.V.graph.current_node.args[-1]]
    return stock(*args[:-1], list(map(_as_traced, args[-1], traced)), **kwargs)


def _as_traced(operand: Any, traced: Any) -> Any:
    if not (isinstance(operand, compat.TensorBox) and isinstance(traced, Tensor)):
        return operand
    relaid = compat.current("require_exact_strides")(operand, traced.stride())
    return relaid if isinstance(relaid, compat.TensorBox) else compat.TensorBox.create(relaid)


def repro() -> None:
    convolution, x = torch.nn.Conv2d(3, 16, 3), torch.randn(2, 3, 6, 6)

    def either(flag: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.cond(flag, lambda y: y + 1, lambda y: y * 2, (convolution(x),))

    with torch.no_grad():
        torch.testing.assert_close(torch.compile(either, fullgraph=True)(torch.tensor(True), x), convolution(x) + 1)


HOOK = Hook(
    "cond_operand_strides",
    WORKAROUND,
    install,
    edits="the lowerings of cond and switch",
    why="An operand that Inductor has laid out otherwise, such as a convolution's result, trips a stride assertion.",
    waits_for=compat.INDUCTOR_GRAPH,
    repro=repro,
)
