"""Export switches oneDNN, NNPACK and cuDNN off while it traces, to keep their operators out of its graph.

The program runs with them on, and they decide a convolution's layout.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from fakekernels import compat, target
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook

_PICK_A_LIBRARY = ("aten.convolution.default", "aten.convolution_backward.default")


def install(choice: Choice, edits: Edits) -> None:
    switched_off = compat.current("backends_switched_off")

    @contextlib.contextmanager
    def backends_switched_off() -> Iterator[None]:
        with target.present_backends_for(_PICK_A_LIBRARY), switched_off():
            yield

    edits.replace("backends_switched_off", backends_switched_off)


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.conv3d(x, weight).contiguous().view(2, -1)

    args = tuple(torch.randn(n).to(memory_format=torch.channels_last_3d) for n in ((2, 4, 5, 5, 5), (6, 4, 3, 3, 3)))
    torch.testing.assert_close(torch.export.export(Model(), args).module()(*args), Model()(*args))


HOOK = Hook(
    "export_backends",
    WORKAROUND,
    install,
    edits="export's switching off of backends",
    why="It records the layout that a convolution has without oneDNN and cuDNN, but the program runs with them.",
    waits_for=compat.EXPORT,
    operators=_PICK_A_LIBRARY,
    repro=repro,
)
