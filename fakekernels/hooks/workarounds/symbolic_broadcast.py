"""Inductor broadcasts a computed dim only if its size is a literal 1. At `n // 2`, it reads out of bounds."""

from __future__ import annotations

from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    make = compat.current("make_expand_reindexer")

    def make_reindexer(self: Any) -> Any:
        reindex, sizes = make(self), self.data.get_size()
        pairs = zip(sizes, self.get_size()[len(self.get_size()) - len(sizes) :], strict=True)
        ones = [size != target and compat.V.graph.sizevars.is_size_one_or_false(size) for size, target in pairs]
        return lambda index: [0 * at if is_one else at for at, is_one in zip(reindex(index), ones, strict=True)]

    edits.replace("make_expand_reindexer", make_reindexer)


def repro() -> None:
    def added(x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.max_pool2d(x, 2) + other

    inputs = torch.randn(6, 4, 3, 3), torch.randn(6, 4, 5, 5)
    torch.testing.assert_close(torch.compile(added, dynamic=True)(*inputs), added(*inputs))


HOOK = Hook(
    "symbolic_broadcast",
    WORKAROUND,
    install,
    edits="Inductor's ExpandView",
    why="It reads out of bounds where a symbolic size, such as n // 2, is 1 and is broadcast.",
    waits_for=compat.INDUCTOR_GRAPH,
    fixed_in=(2, 15),
    repro=repro,
)
