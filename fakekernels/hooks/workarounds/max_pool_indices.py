"""Inductor walks a large window in memory order, and gives wrong indices, and so wrong gradients."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fakekernels import compat
from fakekernels.hooks.conform.lowerings import falling_back
from fakekernels.hooks.hook import WORKAROUND, Hook

_DIMS = {
    f"aten.{name}.default": count
    for count in (2, 3)
    for name in (f"max_pool{count}d_with_indices", f"fractional_max_pool{count}d")
}
_UNROLLED_WINDOW = 25


def _is_out_of_order(x: Tensor, count: int) -> bool:
    """Whether the last `count` dims may lie in memory in another order than their own."""
    is_known = compat.statically_known_true
    steps = zip(x.shape[-count:], x.stride()[-count:], strict=True)
    strides = [stride for size, stride in steps if not is_known(size == 1) and not is_known(stride == 0)]
    return not all(is_known(outer >= inner) for outer, inner in itertools.pairwise(strides))


def _reads_indices(node: Node) -> bool:
    return any(each.target is not operator.getitem or (each.args[1] != 0 and each.users) for each in node.users)


def _reorders_window(node: Node) -> bool:
    x: Any = node.args[0]
    window: Any = node.args[1]
    count = _DIMS[str(node.target)]
    if not all(type(size) is int for size in window):
        return False
    if math.prod(window * count if len(window) == 1 else window) <= _UNROLLED_WINDOW or not _reads_indices(node):
        return False
    # What it reads may be anywhere upstream, since copies and pointwise operators are fused into it.
    sources, rest = {x}, [x]
    while rest:
        rest += (found := set(rest.pop().all_input_nodes) - sources)
        sources |= found
    values = (each.meta.get("val") for each in sources)
    tensors, rank = (
        [each for each in values if isinstance(each, Tensor) and each.layout is torch.strided],
        x.meta["val"].ndim,
    )
    # In a tensor of another rank, any of the dims may become the window's.
    return any(_is_out_of_order(each, count if each.ndim == rank else each.ndim) for each in tensors)


def repro() -> None:
    def indices(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.max_pool2d(x.mT, 7, 2, return_indices=True)[1]

    x = torch.randn(2, 3, 14, 15)
    torch.testing.assert_close(torch.compile(indices)(x), indices(x))


HOOK = Hook(
    "max_pool_indices",
    WORKAROUND,
    falling_back(_DIMS, _reorders_window),
    edits="the lowerings of max pooling, plain and fractional",
    why="Over more than 25 elements of a transposed image, its indices and gradients are silently wrong.",
    waits_for=compat.INDUCTOR_GRAPH,
    operators=tuple(_DIMS),
    fixed_in=(2, 15),
    upstream="pytorch/pytorch#197434",
    repro=repro,
)
