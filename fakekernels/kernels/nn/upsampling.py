"""Upsampling and its backwards."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts.symbolic import Ints, has_elements, hint, hints
from fakekernels.rules.checks import (
    require,
    require_kernel_for,
    require_launchable,
    require_length,
    require_sizes,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, DTypes
from fakekernels.rules.results import AsStock, Spec, formatted, new, suggested_format, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "UpSample*.cpp", CPU | CUDA)

_FLOATS_AND_BYTES = FLOATS | {torch.uint8}


def _upsampled_sizes(sizes: Ints, new_sizes: Ints, ndim: int) -> Ints:
    require_length(new_sizes, [ndim], "output_size")
    require_length(sizes, [ndim + 2], "the input's sizes")
    for size in (*sizes[2:], *new_sizes):
        require(size > 0, lambda: f"cannot resample {list(sizes[2:])} to {list(new_sizes)}: all must be positive")
    return [*sizes[:2], *new_sizes]


def _format_of_bytes(on: Target, x: Tensor) -> torch.memory_format:
    """A single image is often `unsqueeze`d from height, width and channels, which hides that it is channels-last."""
    if on.release < versions.BYTE_UPSAMPLING_IGNORES_BATCH_STRIDE or hint(x.shape[0]) != 1:
        return suggested_format(x)
    return suggested_format(Spec(x.shape, [x.shape[2] * x.stride(2), *x.stride()[1:]], x.dtype))


def _result_sizes(x: Tensor, new_sizes: Ints, ndim: int, built_for: DTypes, *, copies: bool = False) -> Ints:
    """A kernel that `copies` an input which has the new sizes already takes any dtype there."""
    sizes = _upsampled_sizes(x.shape, new_sizes, ndim)
    require(has_elements(x.shape[1:]), lambda: f"needs at least one channel, got {shape(x)}")
    if not (copies and x.dtype not in built_for and hints(sizes) == hints(x.shape)):
        require_kernel_for(x, built_for)
    return sizes


def _interpolated_images(on: Target, x: Tensor, new_sizes: Ints, floats: DTypes, copies: bool) -> Spec:
    sizes = _result_sizes(x, new_sizes, 2, on.either(cpu=floats | {torch.uint8}, cuda=FLOATS), copies=copies)
    return formatted(sizes, x.dtype, _format_of_bytes(on, x)) if x.dtype == torch.uint8 else suggested_like(x, sizes)


def _gradient(
    grad: Tensor,
    new_sizes: Ints,
    sizes: Ints,
    ndim: int,
    built_for: DTypes,
    *,
    keeps_format: bool,
    copies: bool = False,
) -> Spec:
    require_sizes(grad, _upsampled_sizes(sizes, new_sizes, ndim), "the gradient")
    if not (copies and grad.dtype not in built_for and hints(sizes) == hints(grad.shape)):
        require_kernel_for(grad, built_for)
    return suggested_like(grad, sizes) if keeps_format else new(sizes, grad.dtype)


def _nearest_gradients(on: Target) -> DTypes:
    return on.either(cpu=FLOATS, cuda=_FLOATS_AND_BYTES)


@kernel("upsample_nearest1d", "_upsample_nearest_exact1d")
def upsample_nearest1d(on: Target, self: Tensor, output_size: Ints, scales: float | None) -> Spec:
    return suggested_like(self, _result_sizes(self, output_size, 1, _FLOATS_AND_BYTES))


@kernel("upsample_nearest1d_backward", "_upsample_nearest_exact1d_backward")
def upsample_nearest1d_backward(
    on: Target, grad_output: Tensor, output_size: Ints, input_size: Ints, scales: float | None
) -> Spec:
    return _gradient(grad_output, output_size, input_size, 1, _nearest_gradients(on), keeps_format=False)


@kernel("upsample_linear1d")
def upsample_linear1d(on: Target, self: Tensor, output_size: Ints, align_corners: bool, scales: float | None) -> Spec:
    return suggested_like(self, _result_sizes(self, output_size, 1, FLOATS))


@kernel("upsample_linear1d_backward")
def upsample_linear1d_backward(
    on: Target, grad_output: Tensor, output_size: Ints, input_size: Ints, align_corners: bool, scales: float | None
) -> Spec:
    return _gradient(grad_output, output_size, input_size, 1, FLOATS, keeps_format=False)


@kernel("upsample_nearest2d", "_upsample_nearest_exact2d")
def upsample_nearest2d(
    on: Target, self: Tensor, output_size: Ints, scales_h: float | None, scales_w: float | None
) -> Spec:
    return suggested_like(self, _result_sizes(self, output_size, 2, _FLOATS_AND_BYTES, copies=on.is_cuda))


@kernel("upsample_nearest2d_backward", "_upsample_nearest_exact2d_backward")
def upsample_nearest2d_backward(
    on: Target, grad_output: Tensor, output_size: Ints, input_size: Ints, scales_h: float | None, scales_w: float | None
) -> Spec:
    return _gradient(
        grad_output, output_size, input_size, 2, _nearest_gradients(on), keeps_format=True, copies=on.is_cuda
    )


def _register_interpolation(op: str, backward_op: str, floats: DTypes, *, gradient_keeps_format: bool) -> None:
    @kernel(op)
    def forward(
        on: Target, self: Tensor, output_size: Ints, align_corners: bool, scales_h: float | None, scales_w: float | None
    ) -> Spec:
        if op.endswith("_aa"):
            require_launchable(on, self.shape)
        return _interpolated_images(on, self, output_size, floats, on.is_cuda and op == "upsample_bilinear2d")

    @kernel(backward_op)
    def backward(
        on: Target,
        grad_output: Tensor,
        output_size: Ints,
        input_size: Ints,
        align_corners: bool,
        scales_h: float | None,
        scales_w: float | None,
    ) -> Spec:
        if op.endswith("_aa") and hints(output_size) != hints(input_size[2:]):
            require_launchable(on, grad_output.shape)
        built_for = on.either(cpu=floats, cuda=FLOATS)
        return _gradient(
            grad_output,
            output_size,
            input_size,
            2,
            built_for,
            keeps_format=gradient_keeps_format,
            copies=op == on.either(cpu="upsample_bicubic2d", cuda="upsample_bilinear2d"),
        )


for _op, _backward_op, _floats, _keeps_format in (
    ("upsample_bilinear2d", "upsample_bilinear2d_backward", FLOATS, True),
    ("upsample_bicubic2d", "upsample_bicubic2d_backward", FLOATS, False),
    ("_upsample_bilinear2d_aa", "_upsample_bilinear2d_aa_backward", FULL_FLOATS, True),
    ("_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward", FULL_FLOATS, False),
    ("_upsample_lanczos2d_aa", "_upsample_lanczos2d_aa_backward", FULL_FLOATS, False),
):
    _register_interpolation(_op, _backward_op, _floats, gradient_keeps_format=_keeps_format)


@kernel("_upsample_inter_area2d", devices=CPU, out=None)
def upsample_inter_area2d(
    on: Target, self: Tensor, output_size: Ints, scales_h: float | None, scales_w: float | None
) -> AsStock:
    _result_sizes(self, output_size, 2, FULL_FLOATS | {torch.uint8})
    return AsStock()


@kernel("upsample_nearest3d", "_upsample_nearest_exact3d")
def upsample_nearest3d(
    on: Target, self: Tensor, output_size: Ints, scales_d: float | None, scales_h: float | None, scales_w: float | None
) -> Spec:
    return suggested_like(self, _result_sizes(self, output_size, 3, _FLOATS_AND_BYTES))


@kernel("upsample_nearest3d_backward", "_upsample_nearest_exact3d_backward")
def upsample_nearest3d_backward(
    on: Target,
    grad_output: Tensor,
    output_size: Ints,
    input_size: Ints,
    scales_d: float | None,
    scales_h: float | None,
    scales_w: float | None,
) -> Spec:
    return _gradient(grad_output, output_size, input_size, 3, _nearest_gradients(on), keeps_format=False)


@kernel("upsample_trilinear3d")
def upsample_trilinear3d(
    on: Target,
    self: Tensor,
    output_size: Ints,
    align_corners: bool,
    scales_d: float | None,
    scales_h: float | None,
    scales_w: float | None,
) -> Spec:
    return suggested_like(self, _result_sizes(self, output_size, 3, FLOATS))


@kernel("upsample_trilinear3d_backward")
def upsample_trilinear3d_backward(
    on: Target,
    grad_output: Tensor,
    output_size: Ints,
    input_size: Ints,
    align_corners: bool,
    scales_d: float | None,
    scales_h: float | None,
    scales_w: float | None,
) -> Spec:
    return _gradient(grad_output, output_size, input_size, 3, FLOATS, keeps_format=True)
