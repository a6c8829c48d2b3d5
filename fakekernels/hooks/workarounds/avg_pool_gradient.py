"""Inductor's backward of average pooling divides by the whole window, even where that reaches beyond the padding."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node, map_arg

from fakekernels import compat
from fakekernels.hooks.conform.lowerings import falling_back
from fakekernels.hooks.hook import WORKAROUND, Hook

_OPS = ("aten.avg_pool2d_backward.default", "aten.avg_pool3d_backward.default")


def _averages_wrongly(node: Node) -> bool:
    if any(isinstance(each, (list, tuple)) and len(each) == 1 for each in node.args):  # The lowering asserts.
        return True
    values: Any = map_arg(node.args, lambda each: each.meta["val"])
    grad, x, widths, steps, padding, ceil_mode, counts_padding, divisor = values
    if not ceil_mode or not counts_padding or divisor:
        return False
    dims = zip(grad.shape[-len(widths) :], x.shape[-len(widths) :], widths, steps or widths, padding, strict=True)
    return not all(
        compat.statically_known_true((count - 1) * step + width <= size + 2 * amount)
        for count, size, width, step, amount in dims
    )


def repro() -> None:
    def total(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True).sum()

    x = torch.randn(2, 6, 4, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(torch.compile(total)(x), x), torch.autograd.grad(total(x), x))


HOOK = Hook(
    "avg_pool_gradient",
    WORKAROUND,
    # The inputs are not pinned, as Inductor may crash on ordering the strides of pooled sizes.
    falling_back(_OPS, _averages_wrongly, pins_layouts=False),
    edits="the lowering of average pooling's backward",
    why="With ceil_mode its gradient is silently wrong, and it asserts on one number for all dims.",
    waits_for=compat.INDUCTOR_GRAPH,
    operators=_OPS,
    upstream="pytorch/pytorch#198119",
    repro=repro,
)
