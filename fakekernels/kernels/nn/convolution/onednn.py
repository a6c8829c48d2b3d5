"""The convolutions and linear layers that oneDNN fuses with a pointwise operator."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.convolution.cpu import Window, convolved_sizes
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.checks import require_sizes
from fakekernels.rules.define import Family
from fakekernels.rules.registry import INDUCTOR_FAILS
from fakekernels.rules.results import Defer, Spec, formatted, new, suggested_format
from fakekernels.target import Target

kernel = Family(__name__, "mkldnn/Conv.cpp")


def _fused(x: Tensor, weight: Tensor, window: Window, other: Tensor | None = None) -> Spec | Defer:
    """A packed weight, which is not a dense tensor, never comes here."""
    sizes = convolved_sizes(x, weight, window)
    own_format = dense.CHANNELS_LAST_FORMATS.get(x.ndim)
    if own_format is None:
        return Defer("only images and volumes are modelled")
    is_channels_last = own_format in (suggested_format(x), suggested_format(weight))
    result = formatted(sizes, x.dtype, own_format if is_channels_last else torch.contiguous_format)
    if other is not None:
        require_sizes(other, sizes, "other")
    return result


@kernel("mkldnn::_convolution_pointwise")
def convolution_pointwise(
    on: Target,
    X: Tensor,
    W: Tensor,
    B: Tensor | None,
    padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: int,
    attr: str,
    scalars: Sequence[float | None],
    algorithm: str | None,
) -> Spec | Defer:
    return _fused(X, W, Window(stride, padding, dilation, False, [0], groups))


@kernel("mkldnn::_convolution_transpose_pointwise")
def convolution_transpose_pointwise(
    on: Target,
    X: Tensor,
    W: Tensor,
    B: Tensor | None,
    padding: Ints,
    output_padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: int,
    attr: str,
    scalars: Sequence[float | None],
    algorithm: str | None,
) -> Spec | Defer:
    return _fused(X, W, Window(stride, padding, dilation, True, output_padding, groups))


@kernel("mkldnn::_convolution_pointwise.binary", in_place=False)
def convolution_pointwise_binary(
    on: Target,
    X: Tensor,
    other: Tensor,
    W: Tensor,
    B: Tensor | None,
    padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: int,
    binary_attr: str,
    alpha: float | None,
    unary_attr: str | None,
    unary_scalars: Sequence[float | None],
    unary_algorithm: str | None,
) -> Spec | Defer:
    return _fused(X, W, Window(stride, padding, dilation, False, [0], groups), other)


@kernel("mkldnn::_convolution_pointwise_.binary", not_compiled=INDUCTOR_FAILS)
def convolution_pointwise_binary_in_place(
    on: Target,
    other: Tensor,
    X: Tensor,
    W: Tensor,
    B: Tensor | None,
    padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: int,
    binary_attr: str,
    alpha: float | None,
    unary_attr: str | None,
    unary_scalars: Sequence[float | None],
    unary_algorithm: str | None,
) -> Tensor | Defer:
    result = _fused(X, W, Window(stride, padding, dilation, False, [0], groups), other)
    return result if isinstance(result, Defer) else other


@kernel("mkldnn::_linear_pointwise.binary", source="mkldnn/Linear.cpp", not_compiled=INDUCTOR_FAILS)
def linear_pointwise_binary(on: Target, X: Tensor, other: Tensor, W: Tensor, B: Tensor | None, attr: str) -> Spec:
    return new([*X.shape[:-1], W.shape[0]], X.dtype)


@kernel("mkldnn::_linear_pointwise.default", source="mkldnn/Linear.cpp")
def linear_pointwise(
    on: Target,
    X: Tensor,
    W: Tensor,
    B: Tensor | None,
    attr: str,
    scalars: Sequence[float | None],
    algorithm: str | None,
) -> Spec:
    return new([*X.shape[:-1], W.shape[0]], X.dtype)


@kernel("mkl::_mkl_linear", source="mkldnn/Linear.cpp")
def mkl_linear(on: Target, X: Tensor, MKL_W: Tensor, ORI_W: Tensor, B: Tensor | None, batch_size: int) -> Spec:
    return new([*X.shape[:-1], ORI_W.shape[0]], X.dtype)
