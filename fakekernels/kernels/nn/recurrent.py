"""The LSTM layer of oneDNN."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, Ints, larger, smaller
from fakekernels.rules.checks import require_ndim
from fakekernels.rules.define import Family
from fakekernels.rules.results import Defer, Spec, contiguous_like, new
from fakekernels.target import Target

kernel = Family(__name__, "mkldnn/RNN.cpp")

_GATES = 4
_PAGE = 4096


def _row(width: Int) -> Int:
    """oneDNN pads a row of floats to whole cache lines, and by one more if that makes it a multiple of 256."""
    lines = (width + 15) // 16
    return 16 * (lines + 1 - smaller(lines % 16, 1))


def _workspace_bytes(steps: Int, batch: Int, features: Int, hidden: int) -> Int:
    """Each buffer begins on a page. States are kept for both sides of the layer, and for the step before the first."""
    rows, states = steps * batch, 2 * (steps + 1) * batch
    hidden_states, cell_states = states * _row(larger(features, hidden)), states * hidden
    buffers = (1, rows * _row(_GATES * hidden)), (1, rows * _row(hidden)), (3, hidden_states), (2, cell_states)
    return _PAGE * sum(count * ((floats * torch.float32.itemsize + _PAGE - 1) // _PAGE) for count, floats in buffers)


@kernel("mkldnn_rnn_layer", cacheable=False)
def mkldnn_rnn_layer(
    on: Target,
    input: Tensor,
    weight0: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    weight3: Tensor,
    hx_: Tensor,
    cx_: Tensor,
    reverse: bool,
    batch_sizes: Ints,
    mode: int,
    hidden_size: int,
    num_layers: int,
    has_biases: bool,
    bidirectional: bool,
    batch_first: bool,
    train: bool,
) -> tuple[Spec | None, ...] | Defer:
    """Grad mode decides whether there is a workspace, and `train` does not. The steps come first in either format."""
    require_ndim(input, [3])
    steps, batch, features = input.shape
    results = new([steps, batch, hidden_size], input.dtype), contiguous_like(hx_), contiguous_like(cx_)
    if not torch.is_grad_enabled():
        return *results, None
    if input.dtype != torch.float32:
        return Defer("a workspace of halves, whose size has not been measured")
    return *results, new([_workspace_bytes(steps, batch, features, hidden_size)], torch.uint8)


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
