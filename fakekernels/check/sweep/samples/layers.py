"""Samples for neural network kernels that OpInfo reaches only in part, or through composites."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fakekernels import versions
from fakekernels.check.sweep.samples.base import FLOAT_DTYPES, Maker, Sample, operators, probe, sample, source

aten = torch.ops.aten
_IMAGES = ((4, 6), (4, 6, 3), (2, 6, 3, 5), (2, 6, 2, 3, 4))


@source("own.norms", FLOAT_DTYPES)
def norms(make: Maker) -> Iterator[Sample]:
    for sizes, dtype in itertools.product(_IMAGES, (make.dtype, torch.promote_types(make.dtype, torch.float32))):
        x = make(*sizes, grad=True)
        weight, bias = make(6, dtype=dtype, grad=True), make(6, dtype=dtype, grad=True)
        statistics = make(6, dtype=dtype), make(6, dtype=dtype)
        for op in operators("_native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update"):
            if make.device == "cpu" or op is not aten._batch_norm_no_update:  # That calls the CPU's kernel anywhere.
                yield sample(op.default, x, weight, bias, *statistics, 0.1, 1e-5)
        for training in (True, False):
            yield sample(F.batch_norm, x, *statistics, weight, bias, training)
        yield sample(aten.batch_norm_update_stats.default, x, *statistics, 0.1)
        yield sample(F.group_norm, x, 3, weight, bias)
        yield sample(F.layer_norm, x.movedim(1, -1), [6], weight, bias)
        yield sample(aten._weight_norm_interface.default, x, make(sizes[0], *[1] * (x.ndim - 1), grad=True), 0)
    for sizes in ((2, 0, 3), (2, 6, 0)):
        is_refused = versions.TORCH >= versions.GROUP_NORM_REFUSES_EMPTY_EXTENTS
        yield Sample(torch.group_norm, (make(*sizes), 3), {}, refused=is_refused)
    yield sample(torch.group_norm, make(0, 6, 3), 3)
    scores, mask = make(2, 3, 4, 4, grad=True), make(2, 3, 4, 4, dtype=torch.bool)
    yield sample(aten._masked_softmax.default, scores, mask, 3, 2)


@source("own.images", FLOAT_DTYPES)
def images(make: Maker) -> Iterator[Sample]:
    picture, volume = make(2, 6, 4, 5, grad=True), make(2, 4, 3, 4, 5, grad=True)
    for op in operators("_upsample_bicubic2d_aa _upsample_lanczos2d_aa _upsample_bilinear2d_aa"):
        if make.has_kernel(op.default):
            yield sample(op.default, picture, [3, 7], False)
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        for size in ((4, 5), (8, 3), (1, 1)):
            yield sample(F.interpolate, picture, size, mode=mode)
    for mode in ("reflect", "replicate", "constant"):
        yield sample(F.pad, picture, (1, 2, 0, 1), mode)
        yield sample(F.pad, volume, (1, 2, 0, 1, 1, -1), mode)
    for x in (picture, volume, make(2, 6, 5)):
        yield sample(aten.native_channel_shuffle.default, x.detach(), 2)
        yield sample(F.channel_shuffle, x, 2)
    yield sample(aten.adaptive_avg_pool2d.out, picture.detach(), [2, 3], out=make(0))
    yield sample(aten.adaptive_avg_pool3d.out, volume.detach(), [2, 3, 2], out=make(0))
    yield sample(
        aten.adaptive_avg_pool3d_backward.grad_input,
        make(2, 4, 2, 3, 2),
        volume.detach(),
        grad_input=make(2, 4, 3, 4, 5),
    )


@source("own.convolutions", FLOAT_DTYPES)
def convolutions(make: Maker) -> Iterator[Sample]:
    for ndim, batch, groups in itertools.product((1, 2, 3), (1, 2), (1, 2)):
        x, bias = make(batch, 4, *(5, 6, 4)[:ndim], grad=True), make(4, grad=True)
        weight, ones, zeros = make(4, 4 // groups, *(3, 2, 2)[:ndim], grad=True), [1] * ndim, [0] * ndim
        for transposed, dilation in itertools.product((False, True), (ones, [2] * ndim)):
            yield sample(aten.convolution.default, x, weight, bias, ones, ones, dilation, transposed, zeros, groups)
        if ndim > 1 and groups == 1:
            names = f"slow_conv_dilated{ndim}d slow_conv_transpose{ndim}d"
            for op in operators(f"{names} {'_slow_conv2d_forward' if ndim == 2 else 'slow_conv3d_forward'}"):
                if make.has_kernel(op.default):
                    yield sample(op.default, x, weight, weight.shape[2:], bias, ones, zeros)
    for ndim in (1, 2, 3):  # The padding removes the whole image.
        x, weight, ones = make(2, 3, *(2, 3, 3)[:ndim]), make(3, 2, *[1] * ndim), [1] * ndim
        yield probe(aten.convolution.default, x, weight, None, ones, ones, ones, True, [0] * ndim, 1)
    # Without oneDNN, NNPACK serves these from a batch of 16.
    for batch, groups, width in itertools.product((15, 16), (1, 2), (1, 3)):
        x = make(batch, 5, 6, 4, grad=True).permute(0, 3, 1, 2)
        yield sample(F.conv2d, x, make(6, 4 // groups, width, 3, grad=True), groups=groups)
        yield sample(F.conv1d, x[:, :, 0], make(6, 3, 4 // groups, grad=True).transpose(1, 2), groups=groups)


@source("own.attention", FLOAT_DTYPES)
def attention(make: Maker) -> Iterator[Sample]:
    x, width, heads = make(2, 5, 8), 8, 2
    projections = make(24, 8), make(24), make(8, 8), make(8)
    rest = *(make(8) for _ in range(4)), make(16, 8), make(16), make(8, 16), make(8)
    for one, other in itertools.product((True, False), repeat=2):
        yield sample(aten._native_multi_head_attention.default, x, x, x, width, heads, *projections, None, one, other)
        yield sample(
            aten._transformer_encoder_layer_fwd.default, x, width, heads, *projections, one, other, 1e-5, *rest
        )
    yield sample(aten._transform_bias_rescale_qkv.default, make(2, 5, 24), make(24), heads)
    query, key, value = (make(2, 3, length, 8, grad=True) for length in (4, 5, 5))
    if make.device == "cpu":
        yield sample(aten._scaled_dot_product_flash_attention_for_cpu.default, query, key, value, attn_mask=make(4, 5))


@source("own.recurrent", (torch.float32,), only_on="cpu")
def recurrent(make: Maker) -> Iterator[Sample]:
    for batch_first, bidirectional, bias in itertools.product((True, False), repeat=3):
        layer = nn.LSTM(4, 6, 2, bias=bias, batch_first=batch_first, bidirectional=bidirectional)
        yield sample(layer, make(3, 5, 4, grad=True))
        yield sample(torch.no_grad()(layer), make(3, 5, 4))


@source("own.embeddings", FLOAT_DTYPES)
def embeddings(make: Maker) -> Iterator[Sample]:
    indices, offsets = make.indices(3, 6), make.exactly([0, 2, 6])
    for mode, with_last in itertools.product(range(3), (True, False)):
        yield sample(
            aten._embedding_bag_forward_only.default, make(5, 4), indices, offsets, False, mode, False, None, with_last
        )
        bags = torch.zeros_like(indices), torch.ones_like(offsets), make.indices(3, 3, 4)
        yield sample(aten._embedding_bag_dense_backward.default, make(3, 4), indices, *bags, 5, False, mode, None)
    yield sample(aten.embedding_renorm_.default, make(5, 4), indices, 1.0, 2.0)


@source("own.fake_quantisation", FLOAT_DTYPES)
def fake_quantisation(make: Maker) -> Iterator[Sample]:
    def floats(count: int) -> Tensor:
        return make(count, dtype=torch.float32)

    def points(count: int) -> Tensor:
        return make(count, dtype=torch.int32)

    on = make.exactly([1])
    for sizes in _IMAGES:
        x = make(*sizes, grad=True)
        yield sample(aten.fake_quantize_per_tensor_affine_cachemask.default, x, 0.1, 0, -8, 7)
        yield sample(
            aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default, x, floats(1), points(1), on, -8, 7
        )
        yield sample(aten.fake_quantize_per_channel_affine_cachemask.default, x, floats(6), points(6), 1, -8, 7)
        yield sample(aten._fake_quantize_learnable_per_tensor_affine.default, x, floats(1), floats(1), -8, 7)
        yield sample(aten._fake_quantize_learnable_per_channel_affine.default, x, floats(6), floats(6), 1, -8, 7)
        for per_row, seen, known in ((False, 1, 1), (True, 0, 1), (True, sizes[0], sizes[0])):
            statistics = -floats(seen), floats(seen), floats(known), points(known)
            yield sample(aten._fused_moving_avg_obs_fq_helper.default, x, on, on, *statistics, 0.01, -8, 7, 0, per_row)
