"""Samples for the operators and arguments that only CUDA has. Those that need halves make them in any dtype's check."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import nn

from fakekernels.check.sweep.samples.base import EVERY_DTYPE, FLOAT_DTYPES, Maker, Sample, probe, sample, source
from fakekernels.rules.dtypes import HALVES, accumulator

aten = torch.ops.aten


def _half(make: Maker) -> torch.dtype:
    return make.dtype if make.dtype in HALVES else torch.float16


@source("own.cuda.attention", FLOAT_DTYPES, only_on="cuda")
def attention(make: Maker) -> Iterator[Sample]:
    """Older GPUs refuse some of these."""
    for length, key_heads, by_steps in itertools.product((1, 5), (2, 4), (True, False)):
        sizes = (length, 4), (7, key_heads), (7, key_heads)
        operands = [make(2, steps, heads, 16, dtype=_half(make), grad=True).transpose(1, 2) for steps, heads in sizes]
        operands = operands if by_steps else [each.detach().contiguous().requires_grad_() for each in operands]
        yield probe(aten._scaled_dot_product_flash_attention.default, *operands)
        unwrapped = [each.detach().transpose(1, 2).requires_grad_() for each in operands]
        yield probe(aten._flash_attention_forward.default, *unwrapped, None, None, length, 7, 0.0, False, False)
        yield probe(aten._scaled_dot_product_cudnn_attention.default, *operands, None, True)
        yield probe(
            aten._scaled_dot_product_cudnn_attention.default, *(each.detach() for each in operands), None, False
        )
        efficient = aten._scaled_dot_product_efficient_attention.default
        yield probe(efficient, *operands, None, True)
        bias = make(2, 4, length, 16, dtype=_half(make))[..., :7].requires_grad_()
        yield probe(efficient, *operands, bias, True, 0.5 * by_steps)


@source("own.cuda.convolutions", FLOAT_DTYPES, only_on="cuda")
def convolutions(make: Maker) -> Iterator[Sample]:
    for ndim, memory_format in ((2, torch.channels_last), (3, torch.channels_last_3d)):
        x, weight, ones = make(2, 4, *(5, 6, 4)[:ndim]), make(4, 4, *[3] * ndim), [1] * ndim
        flags, depthwise = (False, False, True), make(8, 1, *[3] * ndim)
        yield sample(aten.cudnn_convolution.default, x, weight, ones, ones, ones, 1, *flags)
        yield sample(aten.cudnn_convolution_transpose.default, x, weight, ones, [0] * ndim, ones, ones, 1, *flags)
        yield sample(aten.cudnn_convolution_relu.default, x, weight, make(4), ones, ones, ones, 1)
        yield sample(aten.cudnn_convolution_add_relu.default, x, weight, x.clone(), 1, make(4), ones, ones, ones, 1)
        direct = aten._conv_depthwise2d if ndim == 2 else aten.conv_depthwise3d
        yield sample(direct.default, x, depthwise, [3] * ndim, make(8), ones, ones, ones)
        image = x.contiguous(memory_format=memory_format).requires_grad_()
        for filters, groups in ((weight, 1), (depthwise, 4)):
            yield sample(
                aten.convolution.default,
                image,
                filters.clone().requires_grad_(),
                None,
                ones,
                ones,
                ones,
                False,
                [0] * ndim,
                groups,
            )
    yield sample(aten.cudnn_grid_sampler.default, make(2, 3, 4, 5, grad=True), make(2, 6, 3, 2, grad=True))


@source("own.cuda.sync_batch_norm", FLOAT_DTYPES, only_on="cuda")
def sync_batch_norm(make: Maker) -> Iterator[Sample]:
    def statistics(count: int, *sizes: int) -> list[torch.Tensor]:
        return [make(*sizes, dtype=accumulator(make.dtype)) for _ in range(count)]

    for x in (make(4, 6), make(4, 6, 3), make(2, 6, 3, 5), make(2, 3, 5, 6).permute(0, 3, 1, 2)):
        gathered, grad = (*statistics(2, 2, 6), *statistics(2, 6), 0.1, 1e-5), torch.ones_like(x)
        yield sample(aten.batch_norm_stats.default, x, 1e-5)
        yield sample(aten.batch_norm_gather_stats.default, x.to(accumulator(x.dtype)), *gathered, 4)
        yield sample(aten.batch_norm_gather_stats_with_counts.default, x, *gathered, *statistics(1, 2))
        yield sample(aten.batch_norm_elemt.default, x, *statistics(4, 6), 1e-5)
        for wanted in ((True, True, True), (True, False, False), (False, True, False)):
            yield sample(aten.batch_norm_backward_reduce.default, grad, x, *statistics(3, 6), *wanted)
        yield sample(aten.batch_norm_backward_elemt.default, grad, x, *statistics(5, 6), make(2, dtype=torch.int32))


@source("own.cuda.recurrent", FLOAT_DTYPES, only_on="cuda")
def recurrent(make: Maker) -> Iterator[Sample]:
    options = {"device": make.device, "dtype": make.dtype}
    for kind, batch_first, bias in itertools.product((nn.LSTM, nn.GRU), (True, False), (True, False)):
        layer = kind(4, 6, 2, bias=bias, batch_first=batch_first, bidirectional=bias, **options)
        yield sample(layer, make(3, 5, 4, grad=True))
    for cell, bias in itertools.product((nn.LSTMCell, nn.GRUCell), (True, False)):
        yield sample(cell(4, 6, bias=bias, **options), make(3, 4, grad=True))
    if make.dtype == torch.float32:
        yield sample(F.ctc_loss, make(6, 2, 4, grad=True), torch.tensor([1, 2, 1], dtype=torch.int32), [6, 6], [2, 1])


@source("own.cuda.products", FLOAT_DTYPES, only_on="cuda")
def products(make: Maker) -> Iterator[Sample]:
    """Older GPUs refuse some of these."""
    half = Maker(make.device, _half(make))
    for dtype in (half.dtype, torch.float32):
        yield probe(aten.mm.dtype, half(3, 4), half(4, 5), dtype)
        yield probe(aten.bmm.dtype, half(2, 3, 4), half(2, 4, 5), dtype)
        yield probe(aten.addmm.dtype, half(5), half(3, 4), half(4, 5), dtype)
        yield probe(aten.baddbmm.dtype, half(2, 3, 5), half(2, 3, 4), half(2, 4, 5), dtype)
    yield probe(aten._int_mm.default, make(24, 8, dtype=torch.int8), make(8, 16, dtype=torch.int8))
    codes = [make(rows, 32).to(torch.float8_e4m3fn) for rows in (16, 48)]
    scales = [make(dtype=torch.float32) for _ in codes]
    yield probe(aten._scaled_mm.default, codes[0], codes[1].t(), *scales, None, None, half.dtype)
    for op in (aten._softmax, aten._log_softmax):
        yield sample(op.default, make(2, 3, 4, dtype=torch.float16, grad=True), 1, True)


@source("own.cuda.indexing", EVERY_DTYPE, only_on="cuda")
def indices_on_the_cpu(make: Maker) -> Iterator[Sample]:
    rows, grid = torch.tensor([0, 1, 0]), torch.tensor([[0, 1, 0], [1, 1, 0]])
    for indices in ([rows], [None, grid, rows], [grid, None, rows.to(make.device)]):
        x = make(3, 3, 4, 5, grad=True)
        yield sample(aten.index.Tensor, x, indices)
        yield sample(aten.index_put.default, x, indices, torch.ones((), dtype=make.dtype))
