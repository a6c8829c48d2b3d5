"""`quantized_decomposed`, whose kernels are chains of pointwise operators in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.pointwise.arithmetic import sub
from fakekernels.layouts.symbolic import Ints, has_elements, hint, product, same, with_size
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    require,
    require_dtype,
    require_kernel_for,
    require_min_ndim,
    require_numel,
    wrap_dim,
)
from fakekernels.rules.define import Decorated, Family
from fakekernels.rules.dtypes import HALVES, MODELLED, NUMBERS, REALS
from fakekernels.rules.elementwise import promoted
from fakekernels.rules.results import AfterStock, Spec, converted, like, new, spec_of
from fakekernels.target import CPU, CUDA, Target

_family = Family(__name__, "ao/quantization/fx/_decomposed.py", CPU | CUDA)


def kernel(*ops: str) -> Callable[[Decorated], Decorated]:
    """Torch may define these later, so no other form can be looked for."""
    return _family(*ops, out=None, in_place=False)


def _once_stock_accepts(predict: Callable[[], Any]) -> AfterStock:
    return AfterStock(lambda stock: predict())


def _chain(on: Target, x: Tensor | Spec, *steps: Any) -> Spec:
    """One pointwise operator for each step: with that operand, or a rounding or clamping for None."""
    x = spec_of(x)
    for step in steps:
        x = promoted(on, x, built_for=REALS) if step is None else promoted(on, x, step)
    return x


def _widened(x: Tensor) -> Spec:
    return converted(x, torch.float32 if x.dtype in HALVES else x.dtype)


def _inverse(on: Target, scales: Tensor | Spec) -> Spec:
    return promoted(on, promoted(on, scales, to_float=True), 1.0)


def _numbers(*values: Any) -> None:
    for each in values:
        require_numel(each if isinstance(each, Tensor) else None, 1, "a parameter for the whole tensor")


def _require_tokens(x: Tensor) -> None:
    require(has_elements(x.shape[-1:]), lambda: "a token needs at least one element", IndexError)


def _reshaped(x: Spec, sizes: Ints) -> Spec:
    strides = view_strides(x.sizes, x.strides, sizes)
    return new(sizes, x.dtype) if strides is None else Spec(sizes, strides, x.dtype)


def _swapped(x: Spec, axis: int) -> Spec:
    def swap(values: Sequence[Any]) -> list[Any]:
        return with_size(with_size(values, 0, values[axis]), axis, values[0])

    axis = wrap_dim(axis, len(x.sizes))
    return x._replace(sizes=swap(x.sizes), strides=swap(x.strides))


def _column(x: Tensor, scales: Tensor, ndim: int) -> Spec:
    require_min_ndim(scales, 1, "scales", IndexError)
    require_numel(x, scales.shape[0], "a parameter for each channel")
    return _reshaped(spec_of(x), [scales.shape[0], *[1] * (ndim - 1)])


@kernel(*(f"quantized_decomposed::quantize_per_tensor.{each}" for each in ("default", "tensor", "tensor2")))
def quantize_per_tensor(
    on: Target, input: Tensor, scale: Any, zero_point: Any, quant_min: Any, quant_max: Any, dtype: torch.dtype
) -> AfterStock:
    _numbers(scale, zero_point, quant_min, quant_max)
    require(type(scale) not in (int, float) or scale != 0, lambda: "the scale cannot be 0")
    return _once_stock_accepts(lambda: converted(_chain(on, _widened(input), 1.0, None, 0, None), dtype))


@kernel(*(f"quantized_decomposed::dequantize_per_tensor.{each}" for each in ("default", "tensor", "tensor2")))
def dequantize_per_tensor(
    on: Target,
    input: Tensor,
    scale: Any,
    zero_point: Any,
    quant_min: Any,
    quant_max: Any,
    dtype: torch.dtype,
    out_dtype: torch.dtype | None,
) -> AfterStock:
    require_dtype(input, {dtype})
    _numbers(scale, zero_point, quant_min, quant_max)
    require_kernel_for(getattr(zero_point, "dtype", torch.int64), NUMBERS)
    steps = [1j if isinstance(each, Tensor) and each.is_complex() else 1.0 for each in (zero_point, scale)]
    return _once_stock_accepts(lambda: _chain(on, converted(input, out_dtype or torch.float32), *steps))


@kernel("quantized_decomposed::quantize_per_channel")
def quantize_per_channel(
    on: Target,
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
) -> AfterStock:
    def predict() -> Spec:
        steps = _inverse(on, _column(scales, scales, input.ndim)), None, _column(zero_points, scales, input.ndim), None
        return converted(_swapped(_chain(on, _swapped(_widened(input), axis), *steps), axis), dtype)

    return _once_stock_accepts(predict)


@kernel("quantized_decomposed::dequantize_per_channel")
def dequantize_per_channel(
    on: Target,
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
    out_dtype: torch.dtype | None,
) -> AfterStock:
    vectors = [scales] if zero_points is None else [zero_points, scales]

    def predict() -> Spec:
        scaled = _chain(on, _swapped(spec_of(input), axis), *(_column(each, scales, input.ndim) for each in vectors))
        return _swapped(converted(scaled, out_dtype or torch.float32), axis)

    return _once_stock_accepts(predict)


@kernel("quantized_decomposed::choose_qparams_per_token")
def choose_qparams_per_token(on: Target, input: Tensor, dtype: torch.dtype) -> AfterStock:
    def predict() -> tuple[Spec, Spec]:
        require_kernel_for(input, on.either(cpu=NUMBERS, cuda=MODELLED))
        _require_tokens(input)
        largest = new([*input.shape[:-1], 1] if input.ndim else (), input.dtype.to_real())
        scales = _chain(on, converted(largest, torch.float32) if largest.dtype == torch.float16 else largest, 1.0)
        return scales, scales

    return _once_stock_accepts(predict)


@kernel("quantized_decomposed::quantize_per_token")
def quantize_per_token(
    on: Target, input: Tensor, scales: Tensor, zero_points: Tensor, quant_min: int, quant_max: int, dtype: torch.dtype
) -> AfterStock:
    for each in (scales, zero_points):
        require_numel(each, product(input.shape[:-1]), "a parameter for each token")
    return _once_stock_accepts(
        lambda: converted(_chain(on, input, _inverse(on, scales), zero_points, None, None), dtype)
    )


@kernel("quantized_decomposed::dequantize_per_token")
def dequantize_per_token(
    on: Target,
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
    output_dtype: torch.dtype,
) -> AfterStock:
    return _once_stock_accepts(lambda: converted(_chain(on, sub(on, input, zero_points, 1), scales), output_dtype))


@kernel("quantized_decomposed::choose_qparams_per_token_asymmetric")
def choose_qparams_per_token_asymmetric(on: Target, input: Tensor, dtype: torch.dtype) -> AfterStock:
    require_kernel_for(input, REALS)
    _require_tokens(input)
    sizes = [*input.shape[:-1], 1] if input.ndim else []
    return _once_stock_accepts(lambda: (new(sizes, torch.float64), new(sizes, torch.int64)))


@kernel("quantized_decomposed::quantize_per_channel_group")
def quantize_per_channel_group(
    on: Target,
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    dtype: torch.dtype,
    group_size: int,
) -> AfterStock:
    def predict() -> Spec:
        is_one_group = hint(input.shape[-1]) < group_size
        groups = input.shape if is_one_group else [input.shape[0] * (input.shape[1] // group_size), group_size]
        scale, zero = (_reshaped(spec_of(each), [product(each.shape), 1]) for each in (scales, zero_points))
        codes = converted(_chain(on, _reshaped(spec_of(input), groups), _inverse(on, scale), zero, None), dtype)
        require(same(codes.sizes[0], groups[0]), lambda: f"needs parameters for {groups[0]} groups")
        return _reshaped(codes, input.shape)

    return _once_stock_accepts(predict)


@kernel("quantized_decomposed::convert_element_type.no_fuse")
def convert_element_type(on: Target, input: Tensor, dtype: torch.dtype) -> Spec:
    return like(input, dtype)
