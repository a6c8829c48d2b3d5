"""`torch.export` keeps a recurrent layer whole, but unrolls it to learn its metadata. One step tells as much."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    for name in ("one_layer_rnn", "one_layer_lstm"):
        edits.replace(name, functools.partial(_one_layer, compat.current(name)))


def _one_layer(unrolled: Any, inp: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_unrecorded = type(inp) is compat.FakeTensor and compat.get_proxy_mode() is None
    if not (is_unrecorded and torch.compiler.is_exporting() and isinstance(inp.shape[0], torch.SymInt)):
        return unrolled(inp, *args, **kwargs)
    output, state = unrolled(inp.select(0, 0).unsqueeze(0), *args, **kwargs)
    return output.expand(inp.shape[0], *output.shape[1:]).clone(memory_format=torch.contiguous_format), state


def repro() -> None:
    layer, longer = torch.nn.GRU(4, 6).eval(), torch.randn(8, 2, 4)
    program = torch.export.export(layer, (torch.randn(5, 2, 4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(longer), layer(longer))


HOOK = Hook(
    "rnn_export_length",
    WORKAROUND,
    install,
    edits="the decompositions of LSTM, GRU and RNN",
    why="They fix the number of steps of an exported layer.",
    upstream="pytorch/pytorch#115092",
    repro=repro,
)
