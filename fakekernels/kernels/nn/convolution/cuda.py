"""Convolution and its backward on CUDA. Only cuDNN keeps channels-last."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import compat, versions
from fakekernels.kernels.nn.convolution.backend import backend_of
from fakekernels.kernels.nn.convolution.cpu import Window, as_image, convolved_sizes, input_image, laid_out, scaled
from fakekernels.kernels.nn.windows import per_dim
from fakekernels.layouts.premises import Undecided
from fakekernels.layouts.symbolic import Int, Ints, any_unbacked, example_of, has_elements, hint, hints, is_empty, same
from fakekernels.rules.checks import (
    require,
    require_kernel_for,
    require_length,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, Scalar
from fakekernels.rules.forms import Out
from fakekernels.rules.registry import UNTRIED_ON_A_GPU
from fakekernels.rules.results import (
    AsStock,
    Defer,
    Spec,
    formatted,
    like,
    made_contiguous,
    masked,
    new,
    suggested_format,
)
from fakekernels.target import CUDA, Target

kernel = Family(__name__, "Convolution.cpp, cudnn/ConvShared.cpp", CUDA)

_CONTIGUOUS = torch.contiguous_format
_DTYPES = FLOATS | {torch.int8, torch.uint8, torch.int32}  # Whether it has an engine for integers is up to cuDNN.


def _cudnn_format(one: Tensor | Spec, other: Tensor | Spec) -> torch.memory_format:
    if torch.float64 in (one.dtype, other.dtype):
        return _CONTIGUOUS
    own = suggested_format(one)
    return suggested_format(other) if own == _CONTIGUOUS else own


def _cudnn_serves(on: Target, x: Tensor, weight: Tensor, window: Window) -> bool:
    """Torch can say only for its own release and a GPU that is present. Otherwise one with cuDNN is assumed."""
    if not (on.cudnn and compat.has_cudnn and on.release == versions.TORCH and torch.cuda.is_available()):
        count = weight.ndim - 2
        extra, steps = per_dim(window.output_padding, count, "output_padding", 0), per_dim(window.steps, count, "", 1)
        return on.cudnn and all(map(operator.lt, hints(extra), hints(steps)))
    examples = [each.new_empty_strided(hints(each.shape), hints(each.stride())) for each in (x, weight)]
    return backend_of(on, examples, window).startswith("Cudnn")


def _require_kernel(on: Target, x: Tensor, weight: Tensor, window: Window) -> None:
    may_be_integral = x.dtype not in FLOATS and _cudnn_serves(on, x, weight, window)
    require_kernel_for(x, _DTYPES if may_be_integral else FLOATS)


def _operands(on: Target, x: Tensor, weight: Tensor, window: Window) -> tuple[Spec, Spec] | None:
    """As cuDNN gets them. None if all results are contiguous."""
    image, filters = input_image(x), as_image(weight)
    memory_format = _cudnn_format(image, filters)
    if memory_format == _CONTIGUOUS:
        return None
    if any_unbacked(*x.shape, *weight.shape):
        raise Undecided
    if not _cudnn_serves(on, x, weight, window):
        return None
    return made_contiguous(image, memory_format), made_contiguous(filters, memory_format)


@kernel("convolution", cacheable=False)
def convolution(
    on: Target,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Int,
) -> Spec | AsStock:
    if is_empty(weight.shape) or 0 in hints(dilation):  # cuDNN decides on these.
        return AsStock()
    window = Window(stride, padding, dilation, transposed, output_padding, groups)
    sizes = convolved_sizes(input, weight, window)
    if bias is not None:
        require_sizes(bias, sizes[1:2], "bias")
    if is_empty(input.shape):
        return scaled(on, input, weight) if hints(sizes) == hints(input.shape) and hint(sizes[1]) else AsStock()
    require_same_dtype(input, weight, bias)
    operands = _operands(on, input, weight, window)
    if is_empty(sizes):  # The padding has removed the whole image.
        is_served = _cudnn_serves(on, input, weight, window)
        require_of_device(is_served, lambda: f"only cuDNN gives an empty result, of sizes {list(sizes)}")
    _require_kernel(on, input, weight, window)
    return laid_out(sizes, input.dtype, _cudnn_format(*operands) if operands else _CONTIGUOUS)


@kernel("convolution_backward", cacheable=False)
def convolution_backward(
    on: Target,
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Int,
    output_mask: Sequence[bool],
) -> tuple[Spec | None, ...] | AsStock:
    if is_empty(weight.shape):  # cuDNN decides on these.
        return AsStock()
    window = Window(stride, padding, dilation, transposed, output_padding, groups)
    sizes = convolved_sizes(input, weight, window)
    require(transposed or not any(output_padding), lambda: "output_padding needs a transposed convolution")
    if is_empty(input.shape):
        return masked((like(input), like(weight), new(bias_sizes or [0], weight.dtype)), output_mask)
    require_ndim(grad_output, [input.ndim], "the gradient")  # Most kernels leave its other sizes to cuDNN.
    if transposed and output_mask[1] and hints(grad_output.shape) != hints(sizes):  # It may have any output_padding.
        with unchecked():
            require_sizes(input, convolved_sizes(grad_output, weight, window._replace(transposed=False)), "the input")
    with unchecked(on.cudnn and example_of(groups) == 1):
        require(same(grad_output.shape[0], input.shape[0]), lambda: f"{shape(grad_output)} do not fit {shape(input)}")
        if not transposed:
            require(same(grad_output.shape[1], sizes[1]), lambda: f"{shape(grad_output)} do not fit {shape(weight)}")
    require_same_dtype(input, weight, grad_output)
    _require_kernel(on, input, weight, window)
    formats = _CONTIGUOUS, _CONTIGUOUS
    if operands := _operands(on, input, weight, window):
        image = operands[0] if output_mask[1] else input_image(input)
        grad = _like_input(as_image(grad_output), suggested_format(image), transposed)
        formats = _cudnn_format(grad, as_image(weight)), _cudnn_format(image, grad)
    gradients = (laid_out(each.shape, input.dtype, own) for each, own in zip((input, weight), formats, strict=True))
    return masked(
        (*gradients, new(grad_output.shape[1:2], input.dtype if input.dtype in FLOATS else torch.int64)), output_mask
    )


def _like_input(grad: Spec, memory_format: torch.memory_format, transposed: bool) -> Spec:
    """One kernel calls `contiguous` and the other `to`, which differ where dims have size 1."""
    if transposed:
        return made_contiguous(grad, memory_format)
    return grad if suggested_format(grad) == memory_format else formatted(grad.sizes, grad.dtype, memory_format)


def _by_cudnn(x: Tensor, weight: Tensor, window: Window) -> Spec | Defer:
    require_same_dtype(x, weight)
    if x.ndim not in (4, 5) or x.dtype not in FLOATS or is_empty([*x.shape, *weight.shape]):
        return Defer("only floating images and volumes with elements are modelled")
    return formatted(convolved_sizes(x, weight, window), x.dtype, _cudnn_format(x, weight))


@kernel("cudnn_convolution", out=None, not_compiled=UNTRIED_ON_A_GPU)
def cudnn_convolution(
    on: Target,
    self: Tensor,
    weight: Tensor,
    padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: Int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Spec | Defer:
    return _by_cudnn(self, weight, Window(stride, padding, dilation, False, [0], groups))


@kernel("cudnn_convolution.out", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_convolution_out(
    on: Target,
    self: Tensor,
    weight: Tensor,
    padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: Int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
    *,
    out: Sequence[Tensor],
) -> Tensor:
    """It never resizes, and leaves the check of sizes to cuDNN."""
    require_same_dtype(self, weight)
    return out[0]


@kernel("cudnn_convolution_transpose", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_convolution_transpose(
    on: Target,
    self: Tensor,
    weight: Tensor,
    padding: Ints,
    output_padding: Ints,
    stride: Ints,
    dilation: Ints,
    groups: Int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Spec | Defer:
    return _by_cudnn(self, weight, Window(stride, padding, dilation, True, output_padding, groups))


@kernel("cudnn_convolution_relu", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_convolution_relu(
    on: Target,
    self: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: Int,
) -> Spec | Defer:
    return _by_cudnn(self, weight, Window(stride, padding, dilation, False, [0], groups))


@kernel("cudnn_convolution_add_relu", not_compiled=UNTRIED_ON_A_GPU)
def cudnn_convolution_add_relu(
    on: Target,
    self: Tensor,
    weight: Tensor,
    z: Tensor,
    alpha: Scalar | None,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: Int,
) -> Spec | Defer:
    return cudnn_convolution_relu(on, self, weight, bias, stride, padding, dilation, groups)


@kernel(
    "_conv_depthwise2d",
    source="cuda/DepthwiseConv2d.cu",
    out=Out(must_be_contiguous=True),
    not_compiled=UNTRIED_ON_A_GPU,
)
@kernel("conv_depthwise3d", source="cuda/DepthwiseConv3d.cu", not_compiled=UNTRIED_ON_A_GPU)
def conv_depthwise2d(
    on: Target,
    self: Tensor,
    weight: Tensor,
    kernel_size: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
) -> Spec | Defer:
    if self.ndim == weight.ndim - 1 == 4:
        return Defer("only a batched input is modelled")
    require_ndim(weight, (4, 5), "weight")
    require_kernel_for(self, FLOATS)
    require_same_dtype(self, weight, bias)
    require_sizes(weight, [weight.shape[0], 1, *(kernel_size if weight.ndim == 5 else weight.shape[2:])], "weight")
    require(weight.ndim == 4 or has_elements(self.shape), lambda: f"cannot convolve empty volumes, got {shape(self)}")
    for option in (kernel_size, stride, padding, dilation):
        require_length(option, [self.ndim - 2], "each of kernel_size, stride, padding and dilation")
    if bias is not None:
        require_sizes(bias, weight.shape[:1], "bias")
    return new(convolved_sizes(self, weight, Window(stride, padding, dilation, False, [0], self.shape[1])), self.dtype)
