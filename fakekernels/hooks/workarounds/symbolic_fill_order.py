"""Inductor sorts the strides of a view that a graph returns without the means to compare symbols, and crashes."""

from __future__ import annotations

from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    order = compat.current("get_fill_order")

    def get_fill_order(seq: Any, shape_env: Any = None) -> Any:
        try:
            return order(seq, shape_env)
        except TypeError:
            return order(seq, compat.V.graph.sizevars.shape_env)

    edits.replace("get_fill_order", get_fill_order)


def repro() -> None:
    linear, convolution = torch.nn.Linear(2, 6), torch.nn.Conv2d(6, 6, 1)

    def total(x: torch.Tensor) -> torch.Tensor:
        return convolution(linear(x).permute(0, 3, 1, 2)).sum()

    x = torch.randn(4, 8, 10, 2)
    torch.testing.assert_close(torch.compile(total, dynamic=True)(x), total(x), rtol=1e-3, atol=1e-3)


HOOK = Hook(
    "symbolic_fill_order",
    WORKAROUND,
    install,
    edits="Inductor's get_fill_order",
    why="It crashes on the symbolic strides of a returned view.",
    waits_for=compat.INDUCTOR_GRAPH,
    fixed_in=(2, 15),
    upstream="pytorch/pytorch#185510",
    repro=repro,
)
