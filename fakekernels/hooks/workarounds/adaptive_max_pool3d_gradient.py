"""The backward kernel of 3-D adaptive max pooling misreads operands that Inductor has laid out otherwise than eager."""

from __future__ import annotations

import torch

from fakekernels import compat
from fakekernels.hooks.conform.lowerings import falling_back
from fakekernels.hooks.hook import WORKAROUND, Hook

_OPS = ("aten.adaptive_max_pool3d_backward.default",)


def repro() -> None:
    def total(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.adaptive_max_pool3d(x, 2).square().sum()

    x = torch.randn(2, 3, 4, 4, 4).contiguous(memory_format=torch.channels_last_3d).requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(torch.compile(total)(x), x), torch.autograd.grad(total(x), x))


HOOK = Hook(
    "adaptive_max_pool3d_gradient",
    WORKAROUND,
    falling_back(_OPS, lambda node: True),
    edits="the layouts that Inductor gives the backward of adaptive_max_pool3d",
    why="The gradient of a channels-last volume is silently wrong.",
    waits_for=compat.INDUCTOR_GRAPH,
    operators=_OPS,
    broken_in=(2, 13),
    fixed_in=(2, 15),
    repro=repro,
)
