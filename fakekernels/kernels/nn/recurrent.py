"""The LSTM layer of oneDNN. Mirrors mkldnn/RNN.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels.rules.define import kernel
from fakekernels.rules.results import Spec, contiguous_like, new

_GATES = 4


@kernel("mkldnn_rnn_layer_backward")
def lstm_backward(x: Tensor, input_weight: Tensor, hidden_weight: Tensor, *args: Any) -> tuple[Spec, ...]:
    """Stock gives one tensor for the gradients of both biases."""
    input_bias, _, hidden, cell = args[:4]
    width, has_biases = args[12], args[14]
    bias = new(input_bias.shape if has_biases else [_GATES * width], torch.float32)
    weights = (contiguous_like(each, torch.float32) for each in (x, input_weight, hidden_weight))
    return *weights, bias, bias, contiguous_like(hidden, torch.float32), contiguous_like(cell, torch.float32)
