"""Export keeps the sizes in `torch.tensor([...])` symbolic, and fixes them in its relatives and in `linspace`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPTIONS = {"dtype", "device"}


def install(choice: Choice, edits: Edits) -> None:
    stock = compat.current("redirect_in_export")

    def redirect(self: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if (func is torch.as_tensor or func is torch.asarray) and _are_sizes(args, kwargs):
            return stock(self, torch.tensor, args, kwargs)
        if func is Tensor.new_tensor and _are_sizes(args[1:], kwargs):
            given = {key: value for key, value in kwargs.items() if value is not None}
            return stock(self, torch.tensor, args[1:], {"dtype": args[0].dtype, "device": args[0].device, **given})
        if func is torch.linspace and _has_symbolic_steps(args, kwargs):
            return compat.linspace_reference, args, kwargs
        return stock(self, func, args, kwargs)

    edits.replace("redirect_in_export", redirect)


def _are_sizes(args: Any, kwargs: Any) -> bool:
    leaves = compat.tree_leaves(args)
    are_numbers = all(isinstance(each, (int, float, *_SYMBOLIC)) for each in leaves)
    is_plain = len(args) == 1 and kwargs.keys() <= _OPTIONS and are_numbers
    return is_plain and any(isinstance(each, _SYMBOLIC) for each in leaves)


def _has_symbolic_steps(args: Any, kwargs: Any) -> bool:
    """Integers are left alone, since the reference rounds them otherwise than the kernel."""
    is_inexact = (kwargs.get("dtype") or torch.get_default_dtype()).is_floating_point
    return (
        is_inexact and "out" not in kwargs and isinstance(args[2] if len(args) > 2 else kwargs.get("steps"), _SYMBOLIC)
    )


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.as_tensor([x.shape[0], 2]) + x.sum()

    program = torch.export.export(Model(), (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(torch.ones(6)), Model()(torch.ones(6)))


HOOK = Hook(
    "export_tensor_of_sizes",
    WORKAROUND,
    install,
    edits="export's handler of torch functions",
    why="It fixes each size that as_tensor, asarray, new_tensor or linspace is given.",
    waits_for=compat.EXPORT,
    repro=repro,
)
