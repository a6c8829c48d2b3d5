"""Inductor asks a branch of `cond` for the merged result's strides, in symbols that exist only after it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    require = compat.current("require_exact_strides").__func__

    def require_exact_strides(cls: Any, x: Any, exact_strides: Any, *args: Any, **kwargs: Any) -> Any:
        node = getattr(getattr(compat.V.graph, "parent", None), "current_node", None)
        if node is not None and node.target is torch.ops.higher_order.cond and node.meta.get("unbacked_bindings"):
            exact_strides = _in_own_sizes(exact_strides, x.get_size(), node.meta["val"])
        return require(cls, x, exact_strides, *args, **kwargs)

    edits.replace("require_exact_strides", classmethod(require_exact_strides))


def _in_own_sizes(strides: Any, sizes: Any, results: Any) -> Any:
    expressions = compat.convert_shape_to_inductor
    asked = expressions(strides)
    for merged in results:
        if isinstance(merged, Tensor) and expressions(merged.stride()) == asked:
            own = {old: new for old, new in zip(expressions(merged.shape), sizes, strict=True) if old.is_Symbol}
            return [stride.xreplace(own) for stride in asked]
    return strides


def repro() -> None:
    def either(flag: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.cond(flag, lambda x: x[:, 1:] * 3, lambda x: x + 1, (x,)).sum(1)

    x = torch.randn(4, 5)
    torch.testing.assert_close(torch.compile(either, fullgraph=True)(torch.tensor(True), x), (x[:, 1:] * 3).sum(1))


HOOK = Hook(
    "cond_branch_strides",
    WORKAROUND,
    install,
    edits="Inductor's require_exact_strides",
    why="It fails on a cond whose branches differ in an inner size.",
    waits_for=compat.INDUCTOR_GRAPH,
    fixed_in=(2, 14),
    repro=repro,
)
