"""The LSTM layer of oneDNN."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.define import Family
from fakekernels.rules.results import Spec, contiguous_like, new
from fakekernels.target import Target

kernel = Family(__name__, "mkldnn/RNN.cpp")

_GATES = 4


@kernel("mkldnn_rnn_layer_backward")
def mkldnn_rnn_layer_backward(
    on: Target,
    input: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    weight3: Tensor,
    weight4: Tensor,
    hx_: Tensor,
    cx_tmp: Tensor,
    output: Tensor,
    hy_: Tensor,
    cy_: Tensor,
    grad_output: Tensor | None,
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    reverse: bool,
    mode: int,
    hidden_size: int,
    num_layers: int,
    has_biases: bool,
    train: bool,
    bidirectional: bool,
    batch_sizes: Ints,
    batch_first: bool,
    workspace: Tensor,
) -> tuple[Spec, ...]:
    """Stock gives one tensor for the gradients of both biases, `weight3` and `weight4`."""
    bias = new(weight3.shape if has_biases else [_GATES * hidden_size], torch.float32)
    weights = (contiguous_like(each, torch.float32) for each in (input, weight1, weight2))
    return *weights, bias, bias, contiguous_like(hx_, torch.float32), contiguous_like(cx_tmp, torch.float32)
