"""Inductor makes a weight with gaps in its rows dense, for which the CPU's kernel returns no `offset2bag`."""

from __future__ import annotations

import torch
from torch.fx import Node

from fakekernels import compat
from fakekernels.hooks.conform.lowerings import falling_back
from fakekernels.hooks.hook import WORKAROUND, Hook

_OPS = ("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default")


def _has_gaps_in_rows(node: Node) -> bool:
    weight = node.args[0].meta["val"]  # type: ignore[union-attr]
    return weight.device.type == "cpu" and compat.statically_known_true(weight.stride(1) != 1)


def repro() -> None:
    def bags(weight: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.embedding_bag(weight, indices, offsets)[:2]

    inputs = torch.randn(4, 5).t(), torch.tensor([0, 1, 2, 3, 4, 0]), torch.tensor([0, 2])
    torch.testing.assert_close(torch.compile(bags)(*inputs), bags(*inputs))


HOOK = Hook(
    "embedding_bag_gaps",
    WORKAROUND,
    falling_back(_OPS, _has_gaps_in_rows),
    edits="the lowering of embedding_bag",
    why="On the CPU it relays a weight whose rows have gaps, and then asserts on a result's size.",
    waits_for=compat.INDUCTOR_GRAPH,
    operators=_OPS,
    repro=repro,
)
