"""Decomposing a loaded program drops its guards. At a size that they kept out, it then gives wrong values."""

from __future__ import annotations

import functools
import io
from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook

_GUARDS = "_guards_code"


def install(choice: Choice, edits: Edits) -> None:
    stock = torch.export.ExportedProgram.run_decompositions

    @functools.wraps(stock)
    def run_decompositions(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(self, *args, **kwargs)
        setattr(result, _GUARDS, list(dict.fromkeys([*getattr(self, _GUARDS, ()), *getattr(result, _GUARDS, ())])))
        return result

    edits.set_attribute(torch.export.ExportedProgram, "run_decompositions", run_decompositions)


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x + 1 if x.shape[0] % 3 else x - 1

    program = torch.export.export(Model(), (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, saved := io.BytesIO())
    decomposed = torch.export.load(saved).run_decompositions().module()
    try:
        actual = decomposed(torch.ones(6))
    except AssertionError:  # The guard refuses.
        return
    torch.testing.assert_close(actual, Model()(torch.ones(6)))


HOOK = Hook(
    "export_loaded_guards",
    WORKAROUND,
    install,
    edits="ExportedProgram.run_decompositions",
    why="It drops the guards of a loaded program, which then gives wrong values at the sizes that they kept out.",
    waits_for=compat.EXPORT,
    repro=repro,
)
