"""Samples for torch's operators outside aten: collectives, quantisation and prims."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from fakekernels import dry_cuda
from fakekernels.check.model.group import DEFAULT_GROUP, join_fake_group, ranks
from fakekernels.check.sweep.samples.base import FLOAT_DTYPES, Maker, Sample, probe, sample, source
from fakekernels.schemas import find_overload, runs_a_kernel


@source("own.collectives")
def collectives(make: Maker) -> Iterator[Sample]:
    if not torch.distributed.is_available():
        return
    join_fake_group()
    count = ranks()
    for sizes in ((2 * count, 3 * count), (2 * count, 2, 1, 3)):
        x, group = make(*sizes), DEFAULT_GROUP
        calls = {
            "all_reduce_coalesced": ([x, make(3)], "sum", group),
            "broadcast": (x, 0, group),
            "wait_tensor": (x,),
            "wait_tensors": ([x, make(3)],),
            "all_reduce": (x, "sum", group),
            "all_gather_into_tensor": (x, count, group),
            "all_gather_into_tensor_coalesced": ([x, make(3)], count, group),
            "reduce_scatter_tensor": (x, "sum", count, group),
            "reduce_scatter_tensor_coalesced": ([x, make(count)], "sum", count, group),
            "all_to_all_single": (x, [1] + [2] * (count - 1), [2] * count, group),
            "reduce": (x, 0, "sum", group),
            "gather": (x, 0, group),
            "scatter": (x, 0, group),
        }
        for name, args in calls.items():
            if runs_a_kernel(op := f"_c10d_functional.{name}.default"):
                yield probe(find_overload(op), *args)
        yield sample(find_overload("_dtensor.shard_dim_alltoall.default"), x, 1, 0, group)


@source("own.quantized_decomposed", FLOAT_DTYPES)
def quantized_decomposed(make: Maker) -> Iterator[Sample]:
    def call(name: str, *args: object, **kwargs: object) -> Sample:
        return probe(find_overload(f"quantized_decomposed.{name}{'.default' * ('.' not in name)}"), *args, **kwargs)

    limits, scale, zero = (-128, 127, torch.int8), make.exactly([0.1], make.dtype), make(1, dtype=torch.int64)
    bounds = make.exactly([-128]), make.exactly([127]), torch.int8
    for sizes in ((4, 6), (2, 4, 3, 6)):
        x, codes = make(*sizes), make(*sizes, dtype=torch.int8)
        for name, value in (("quantize", x), ("dequantize", codes)):
            yield call(f"{name}_per_tensor", value, 0.1, 0, *limits)
            yield call(f"{name}_per_tensor.tensor", value, scale, zero, *limits)
            yield call(f"{name}_per_tensor.tensor2", value, scale, zero, *bounds)
            for axis in (0, 1):
                yield call(
                    f"{name}_per_channel", value, make(sizes[axis]), make(sizes[axis], dtype=torch.int64), axis, *limits
                )
        tokens = make(*sizes[:-1], 1), make(*sizes[:-1], 1)
        yield call("dequantize_per_channel", codes, make(sizes[1]), None, 1, *limits, out_dtype=make.dtype)
        yield call("choose_qparams_per_token", x, torch.int8)
        yield call("choose_qparams_per_token_asymmetric", x, torch.int8)
        yield call("quantize_per_token", x, *tokens, *limits)
        yield call("dequantize_per_token", codes, *tokens, *limits, make.dtype)
        yield call("convert_element_type.no_fuse", x, torch.float64)
    if not dry_cuda.is_active():  # These branch on values, of which a dry run has none.
        for name in ("choose_qparams", "choose_qparams_symmetric"):
            yield call(f"{name}.tensor", make(2, 4, 3), -128, 127, 1e-5, torch.int8)
        yield call("quantize_per_channel_group", make(4, 6), make(4, 2), make(4, 2), *limits, 3)
    yield call("dequantize_per_channel_group", make(4, 6, dtype=torch.int8), make(4, 2), None, *limits, 3, make.dtype)


@source("own.quantized", (torch.float32,), only_on="cpu")
def quantized(make: Maker) -> Iterator[Sample]:
    for sizes in ((2, 4, 5, 6), (4, 5, 6)):
        yield probe(
            torch.ops.quantized.max_pool2d.default,
            make(*sizes, dtype=torch.uint8),
            [2, 2],
            [2, 2],
            [0, 0],
            [1, 1],
            False,
        )


@source("own.prims")
def prims(make: Maker) -> Iterator[Sample]:
    for sizes, dim in (((3, 4), 0), ((2, 3, 4, 5), 1)):
        yield sample(torch.ops.prims.cat.default, [make(*sizes), make(*sizes)], dim)
