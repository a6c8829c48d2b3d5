"""The recurrent layers of cuDNN, and the fused cells that serve without it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, Ints, all_same, is_empty
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_kernel_for,
    require_ndim,
    require_numel,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import (
    AfterStock,
    Maybe,
    Spec,
    Through,
    View,
    contiguous_like,
    is_contiguous,
    new,
    nothing,
)
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "cudnn/RNN.cpp", CUDA)

_CELLS = "cuda/RNN.cu"
_LSTM_GATES, _GRU_GATES, _GRU_WORKSPACE = 4, 3, 5


def _sequence(sizes: Ints, dtype: torch.dtype, batch_first: bool) -> Spec:
    """cuDNN puts time outermost. A packed sequence has two dims."""
    return (
        Spec(sizes, dense.in_order(sizes, (1, 0, 2)), dtype) if batch_first and len(sizes) == 3 else new(sizes, dtype)
    )


def _require_states(x: Tensor, *states: Maybe) -> None:
    require_ndim(x, (2, 3))
    for each in states:
        if each is not None:
            require_ndim(each, [3], "a state")
            require_same_dtype(x, each)
            require(is_contiguous(each), lambda: "the states must be contiguous")


def _flattened(weights: Sequence[Tensor], per_layer: int, dtype: torch.dtype) -> Spec:
    """Weights that lie in no buffer, as those in bfloat16 never do, are copied into one. It has room for biases."""
    for each in weights:
        is_flat = view_strides(each.shape, each.stride(), [each.numel()]) is not None
        require(is_flat, lambda: "each weight must be contiguous, unless they lie in one buffer")
    require(per_layer > 0, lambda: f"weight_stride0 must be positive, got {per_layer}")
    has_biases = any(each.ndim == 1 for each in weights)
    biases = 0 if has_biases else sum(2 * each.shape[0] for each in weights[::per_layer] if each.ndim)
    return new([sum(each.numel() for each in weights) + biases], dtype)


@kernel("_cudnn_rnn")
def cudnn_rnn(
    on: Target,
    input: Tensor,
    weight: Sequence[Tensor],
    weight_stride0: int,
    weight_buf: Maybe,
    hx: Tensor,
    cx: Maybe,
    mode: int,
    hidden_size: Int,
    proj_size: Int,
    num_layers: int,
    batch_first: bool,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_sizes: Ints,
    dropout_state: Maybe,
) -> AfterStock:
    """The reserve, whose size in training is cuDNN's to decide, stays stock's."""
    _require_states(input, hx, cx)
    buffer = _flattened(weight, weight_stride0, input.dtype) if weight_buf is None else None

    def correct(stock: Sequence[Tensor]) -> tuple[Any, ...]:
        output, hy, cy, reserve, given = stock
        cell = nothing(hx.dtype) if cx is None else cy
        return _sequence(output.shape, output.dtype, batch_first), hy, cell, reserve, buffer or given

    return AfterStock(correct)


def _in_one_buffer(buffer: Tensor, weights: Sequence[Tensor]) -> list[View]:
    """All matrices come first, layer by layer, and then all biases."""
    views, offset = {}, 0
    for at, each in sorted(enumerate(weights), key=lambda pair: -pair[1].ndim):
        views[at] = View(buffer, each.shape, dense.row_major(each.shape), offset)
        offset = offset + each.numel()
    return [views[at] for at in range(len(weights))]


@kernel("_cudnn_rnn_backward", out=None, not_compiled=UNTRIED_ON_A_GPU)
def cudnn_rnn_backward(
    on: Target,
    input: Tensor,
    weight: Sequence[Tensor],
    weight_stride0: int,
    weight_buf: Tensor,
    hx: Tensor,
    cx: Maybe,
    output: Tensor,
    grad_output: Maybe,
    grad_hy: Maybe,
    grad_cy: Maybe,
    mode: int,
    hidden_size: Int,
    proj_size: Int,
    num_layers: int,
    batch_first: bool,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_sizes: Ints,
    dropout_state: Maybe,
    reserve: Tensor,
    output_mask: Sequence[bool],
) -> tuple[Any, ...] | Through:
    _require_states(input, hx, cx)
    require(train, lambda: "the backward needs a forward in training mode")
    require(cx is not None or not output_mask[2], lambda: "only an LSTM has a cell state")
    states = (
        _sequence(input.shape, input.dtype, batch_first),
        contiguous_like(hx),
        None if cx is None else contiguous_like(cx),
    )
    if not output_mask[3]:
        return *states, []
    if all(each.ndim == 2 for each in weight):  # Without biases they are copied out of the buffer.
        return *states, list(map(contiguous_like, weight))
    arguments = input, [sum(each.numel() for each in weight)]
    return Through("aten.new_empty.default", arguments, lambda buffer: (*states, _in_one_buffer(buffer, weight)))


def _require_gates(gates: Sequence[Tensor], biases: Sequence[Maybe], state: Tensor, count: int) -> None:
    require_ndim(gates[0], [2], "input_gates")
    require_sizes(gates[1], gates[0].shape, "hidden_gates")
    for bias in biases if biases[0] is not None else ():
        require(
            bias is not None and all_same(bias.shape, gates[0].shape[1:]), lambda: "each bias needs one element a gate"
        )
    require_ndim(state, [2], "the state")
    require_numel(state, gates[0].numel() // count, "the state")
    require_kernel_for(gates[0], FLOATS)
    if not is_empty(state.shape):
        require_same_dtype(*gates, *biases, state)


@kernel("_thnn_fused_lstm_cell", source=_CELLS)
def thnn_fused_lstm_cell(
    on: Target, input_gates: Tensor, hidden_gates: Tensor, cx: Tensor, input_bias: Maybe, hidden_bias: Maybe
) -> tuple[Spec, ...]:
    _require_gates((input_gates, hidden_gates), (input_bias, hidden_bias), cx, _LSTM_GATES)
    return contiguous_like(cx), contiguous_like(cx), contiguous_like(input_gates)


@kernel("_thnn_fused_lstm_cell_backward_impl", source=_CELLS)
def thnn_fused_lstm_cell_backward_impl(
    on: Target, grad_hy: Maybe, grad_cy: Maybe, cx: Tensor, cy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Spec | None, ...]:
    if grad_hy is None and grad_cy is None:
        return None, None, None
    require_ndim(cx, [2], "cx")
    for each in (grad_hy, grad_cy, cy):
        if each is not None:
            require_sizes(each, cx.shape, "a state or its gradient")
    require_ndim(workspace, [2], "workspace")
    require_numel(workspace, cx.numel() * _LSTM_GATES, "workspace")
    require_kernel_for(workspace, FLOATS)
    if not is_empty(cx.shape):
        require_same_dtype(workspace, grad_hy, grad_cy, cx, cy)
    return (
        contiguous_like(workspace),
        contiguous_like(cx),
        new(workspace.shape[1:], workspace.dtype) if has_bias else None,
    )


@kernel("_thnn_fused_gru_cell", source=_CELLS)
def thnn_fused_gru_cell(
    on: Target, input_gates: Tensor, hidden_gates: Tensor, hx: Tensor, input_bias: Maybe, hidden_bias: Maybe
) -> tuple[Spec, ...]:
    _require_gates((input_gates, hidden_gates), (input_bias, hidden_bias), hx, _GRU_GATES)
    return contiguous_like(hx), new([hx.shape[0], hx.shape[1] * _GRU_WORKSPACE], hx.dtype)


@kernel("_thnn_fused_gru_cell_backward", source=_CELLS)
def thnn_fused_gru_cell_backward(
    on: Target, grad_hy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Spec | None, ...]:
    require_ndim(grad_hy, [2], "grad_hy")
    batch, hidden = grad_hy.shape
    require_sizes(workspace, [batch, hidden * _GRU_WORKSPACE], "workspace")
    require_kernel_for(grad_hy, FLOATS)
    if not is_empty(grad_hy.shape):
        require_same_dtype(grad_hy, workspace)
    gates = new([batch, hidden * _GRU_GATES], workspace.dtype)
    bias = new(gates.sizes[1:], workspace.dtype) if has_bias else None
    return gates, gates, contiguous_like(grad_hy), bias, bias
