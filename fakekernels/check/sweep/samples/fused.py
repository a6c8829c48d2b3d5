"""Samples for fused optimisers, packed matrix products and the oneDNN operators that Inductor emits on CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fakekernels.check.sweep.samples.base import FLOAT_DTYPES, Maker, Sample, operators, sample, source

aten = torch.ops.aten


@source("own.optimisers", FLOAT_DTYPES)
def optimisers(make: Maker) -> Iterator[Sample]:
    def lists(count: int) -> list[list[Tensor]]:
        return [[make(3, 4), make(5)] for _ in range(count)]

    def scalar() -> Tensor:
        return make(dtype=torch.float32)

    common = {"weight_decay": 0.0, "maximize": False}
    for overload, rate in (("default", 0.1), ("tensor_lr", scalar())):
        steps = [scalar(), scalar()]
        for adam in (aten._fused_adam_, aten._fused_adamw_):
            options = {"lr": rate, "beta1": 0.9, "beta2": 0.9, "eps": 1e-8, "amsgrad": True}
            yield sample(getattr(adam, overload), *lists(5), steps, **options, **common)
        yield sample(
            getattr(aten._fused_adagrad_, overload), *lists(3), steps, lr=rate, lr_decay=0.0, eps=1e-8, **common
        )
        options = {"lr": rate, "momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}
        yield sample(getattr(aten._fused_sgd_, overload), *lists(3), **options, **common)
    yield sample(aten._amp_foreach_non_finite_check_and_unscale_.default, *lists(1), scalar(), scalar())
    yield sample(aten._amp_update_scale_.default, scalar(), make(dtype=torch.int32), scalar(), 2.0, 0.5, 10)


def _packed_for_cpu(make: Maker) -> Iterator[Sample]:
    yield sample(aten._int_mm.default, make(3, 8, dtype=torch.int8), make(8, 5, dtype=torch.int8))
    yield sample(aten._weight_int8pack_mm.default, make(3, 32), make(8, 32, dtype=torch.int8), make(8))
    codes = make(16, 32, dtype=torch.int32)
    yield sample(aten._convert_weight_to_int4pack_for_cpu.default, codes, 1)
    packed = aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    yield sample(aten._weight_int4pack_mm_for_cpu.default, make(3, 32), packed, 32, make(1, 16, 2))
    nibbles = make(8, 16, dtype=torch.uint8), make(8, 1, dtype=torch.float32), None, 32, 32, 8
    yield sample(aten._dyn_quant_pack_4bit_weight.default, *nibbles)
    yield sample(
        aten._dyn_quant_matmul_4bit.default, make(3, 32), aten._dyn_quant_pack_4bit_weight(*nibbles), 32, 32, 8
    )


@source("own.products", FLOAT_DTYPES)
def products(make: Maker) -> Iterator[Sample]:
    for use_gelu in (True, False):
        yield sample(aten._addmm_activation.default, make(5), make(3, 4), make(4, 5), use_gelu=use_gelu)
    yield sample(aten._compute_linear_combination.default, make(3, 4, 2), make(5, 3))
    if make.device == "cpu":
        yield from _packed_for_cpu(make)
    yield sample(aten._grouped_mm.default, make(2, 8, 16), make(2, 16, 8))
    for one, other in (((8, 16), (2, 16, 8)), ((2, 8, 16), (16, 8)), ((8, 16), (16, 8))):
        yield sample(aten._grouped_mm.default, make(*one), make(*other), make.exactly([8, 8], torch.int32))
    yield sample(aten._trilinear.default, make(2, 3), make(4, 3, 5), make(2, 5), [1, 3], [0], [1, 2], [2, 3])
    yield sample(aten._efficientzerotensor.default, [2, 3], dtype=make.dtype, device=torch.device(make.device))
    yield sample(aten._linalg_check_errors.default, make.exactly([0, 0], torch.int32), "inv", is_matrix=False)
    yield sample(aten.masked_scatter_backward.default, make(3, 4), make(3, 4, dtype=torch.bool), [2, 6])


@source("own.mkldnn", (torch.float32,), only_on="cpu")
def onednn(make: Maker) -> Iterator[Sample]:
    if not torch.backends.mkldnn.is_available():
        return
    mkldnn = torch.ops.mkldnn
    relu: tuple[Any, ...] = ("relu", [], "")
    plain: tuple[Any, ...] = (None, None, [], None)
    for ndim in (2, 3):
        x, weight, bias = make(2, 4, *(5, 6, 4)[:ndim]), make(4, 4, *[3] * ndim), make(4)
        ones, other = [1] * ndim, make(*x.shape)
        yield sample(mkldnn._convolution_pointwise.default, x, weight, bias, ones, ones, ones, 1, *relu)
        yield sample(mkldnn._convolution_pointwise.binary, x, other, weight, bias, ones, ones, ones, 1, "add", *plain)
        yield sample(mkldnn._convolution_pointwise_.binary, other, x, weight, bias, ones, ones, ones, 1, "add", *plain)
        yield sample(
            mkldnn._convolution_transpose_pointwise.default, x, weight, bias, ones, [0] * ndim, ones, ones, 1, *relu
        )
    for batch in ((3,), (2, 3)):
        x, weight, bias = make(*batch, 4), make(5, 4), make(5)
        yield sample(mkldnn._linear_pointwise.default, x, weight, bias, *relu)
        yield sample(mkldnn._linear_pointwise.binary, x, make(*batch, 5), weight, bias, "add")
        if torch.backends.mkl.is_available():  # For another batch size than was packed for, it uses the plain weight.
            yield sample(torch.ops.mkl._mkl_linear.default, x, weight, weight, bias, 100)


@source("own.composites", FLOAT_DTYPES)
def composite_fallbacks(make: Maker) -> Iterator[Sample]:
    """Inductor lists these as fallbacks, although autograd breaks them up. Inference mode keeps them whole."""
    x, whole = make(2, 3, 4), torch.inference_mode()
    for op, count in ((aten.special_gammainc, 2), (aten.special_gammaincc, 2), (aten.special_ndtr, 1)):
        yield sample(whole(op.default), *[x] * count)
        yield sample(whole(op.out), *[x] * count, out=make(*x.shape))
    for op in operators("_fused_rms_norm"):
        yield sample(whole(op.default), x, [4], make(4), 1e-5)
