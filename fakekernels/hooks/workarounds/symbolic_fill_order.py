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
    def halved(x: torch.Tensor) -> torch.Tensor:
        return torch.fft.rfft2(x).abs().transpose(0, 1)[1:]

    x = torch.randn(3, 5, 8)
    torch.testing.assert_close(torch.compile(halved, dynamic=True)(x), halved(x))


HOOK = Hook(
    "symbolic_fill_order",
    WORKAROUND,
    install,
    edits="Inductor's get_fill_order",
    why="It crashes on the symbolic strides of a returned view.",
    waits_for=compat.INDUCTOR_GRAPH,
    upstream="pytorch/pytorch#185510",
    repro=repro,
)
