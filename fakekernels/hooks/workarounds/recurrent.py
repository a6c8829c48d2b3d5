"""Edits to the decompositions of LSTM, GRU and RNN, which unroll a layer step by step."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch

from fakekernels import compat
from fakekernels.dispatch.caller import current_caller
from fakekernels.hooks.edits import Edits


def export_any_length(ops: Collection[str], edits: Edits) -> None:
    """`torch.export` keeps the layer whole, and unrolls it only to learn its metadata. One step tells as much."""
    for name in ("one_layer_rnn", "one_layer_lstm"):
        edits.replace(name, functools.partial(_one_layer, compat.current(name)))


def _one_layer(unrolled: Any, x: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    is_unrecorded = type(x) is compat.FakeTensor and compat.get_proxy_mode() is None
    if not (is_unrecorded and torch.compiler.is_exporting() and isinstance(x.shape[0], torch.SymInt)):
        return unrolled(x, *args, **kwargs)
    output, state = unrolled(x.select(0, 0).unsqueeze(0), *args, **kwargs)
    return output.expand(x.shape[0], *output.shape[1:]).clone(memory_format=torch.contiguous_format), state


def train_without_onednn(ops: Collection[str], edits: Edits) -> None:
    """oneDNN's layer saves its workspace only in grad mode, and Inductor's code runs outside it.

    Stock unrolls the layer if its input needs a gradient, but overlooks the weights and the state.
    """
    select = compat.current("select_one_layer_lstm_function")

    def select_for_training(x: torch.Tensor, state: Any, parameters: Any) -> Any:
        caller, others = current_caller(), compat.tree_leaves((state, parameters))
        is_inductors = caller.is_compiler and caller.is_torch_compile
        if is_inductors and torch.is_grad_enabled() and any(each.requires_grad for each in others):
            return compat.current("one_layer_lstm")
        return select(x, state, parameters)

    edits.replace("select_one_layer_lstm_function", select_for_training)
