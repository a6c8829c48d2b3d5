"""Inductor lowers oneDNN's and MKL's fused linear layers only with the constants that freezing makes."""

from __future__ import annotations

import torch
from torch.fx import Node

from fakekernels import compat
from fakekernels.hooks.conform.lowerings import falling_back
from fakekernels.hooks.hook import WORKAROUND, Hook

_OPS = ("mkl._mkl_linear.default", "mkldnn._linear_pointwise.default")


def _has_variable_weight(node: Node) -> bool:
    return getattr(node.args[1], "op", None) != "get_attr"


def repro() -> None:
    def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        fused = torch.ops.mkldnn._linear_pointwise(x, weight, None, "relu", [], "")
        return (
            fused + torch.ops.mkl._mkl_linear(x, weight, weight, None, 100)
            if torch.backends.mkl.is_available()
            else fused
        )

    inputs = torch.randn(3, 4), torch.randn(5, 4)
    torch.testing.assert_close(torch.compile(linear)(*inputs), linear(*inputs))


HOOK = Hook(
    "unfrozen_linear_weight",
    WORKAROUND,
    falling_back(_OPS, _has_variable_weight),
    edits="the lowerings of oneDNN's and MKL's linear layers",
    why="They fail on a weight that is not frozen.",
    waits_for=compat.INDUCTOR_GRAPH,
    operators=_OPS,
    repro=repro,
)
