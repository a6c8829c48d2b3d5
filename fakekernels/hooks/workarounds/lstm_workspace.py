"""oneDNN's LSTM layer saves its workspace only in grad mode, and Inductor's code runs outside it.

Stock unrolls the layer if its input needs a gradient, but overlooks the weights and the state.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.dispatch.caller import current_caller
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    select = compat.current("select_one_layer_lstm_function")

    def select_for_training(input: Tensor, hx: Any, params: Any) -> Any:
        caller, others = current_caller(), compat.tree_leaves((hx, params))
        is_inductors = caller.is_compiler and caller.is_torch_compile
        if is_inductors and torch.is_grad_enabled() and any(each.requires_grad for each in others):
            return compat.current("one_layer_lstm")
        return select(input, hx, params)

    edits.replace("select_one_layer_lstm_function", select_for_training)


def repro() -> None:
    layer, x = torch.nn.LSTM(2, 3), torch.randn(2, 2, 2)
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = torch.compile(lambda x: layer(x)[0], fullgraph=True)(x)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), next(layer.parameters())) for y in (compiled, layer(x)[0]))
    )


HOOK = Hook(
    "lstm_workspace",
    WORKAROUND,
    install,
    edits="the choice of LSTM's decomposition",
    why="A compiled LSTM fails to train if only its weights need gradients.",
    operators=("aten.mkldnn_rnn_layer.default",),
    upstream="pytorch/pytorch#158007",
    repro=repro,
)
