"""Convolution and its backward on the CPU, and the sizes that all devices share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.kernels.nn.convolution.backend import backend_of
from fakekernels.kernels.nn.windows import per_dim, window_count, window_span
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    any_unbacked,
    example_of,
    examples,
    has_elements,
    hint,
    hints,
    is_empty,
    same,
    surely,
    times,
    with_size,
)
from fakekernels.rules.checks import (
    require,
    require_kernel_for,
    require_ndim,
    require_of_device,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, REALS
from fakekernels.rules.elementwise import promoted
from fakekernels.rules.results import (
    AsStock,
    Spec,
    formatted,
    is_contiguous,
    like,
    made_contiguous,
    masked,
    new,
    spec_of,
    suggested_format,
)
from fakekernels.target import Target

kernel = Family(__name__, "Convolution.cpp, ConvUtils.h")

_NNPACK_LEAST_BATCH = 16


class Window(NamedTuple):
    steps: Ints
    padding: Ints
    dilation: Ints
    transposed: bool
    output_padding: Ints
    groups: Int


def convolved_sizes(x: Tensor, weight: Tensor, window: Window) -> Ints:
    ndim, groups = weight.ndim - 2, window.groups
    require(1 <= ndim <= 3, lambda: f"weight needs 3 to 5 dims, got {shape(weight)}")
    require_ndim(x, [weight.ndim])
    require(groups > 0, lambda: f"needs at least one group, got {groups}")
    steps, padding = per_dim(window.steps, ndim, "stride", 1), per_dim(window.padding, ndim, "padding", 0)
    dilation, extra = (
        per_dim(window.dilation, ndim, "dilation", 1),
        per_dim(window.output_padding, ndim, "output_padding", 0),
    )
    filters, depth = weight.shape[:2]
    is_split = (filters >= groups) & (filters % groups == 0)
    require(is_split, lambda: f"weight of {shape(weight)} cannot be split into {groups} groups")
    consumed, produced = (filters, times(depth, groups)) if window.transposed else (times(depth, groups), filters)
    require(same(x.shape[1], consumed), lambda: f"weight of {shape(weight)} needs {consumed} channels, got {shape(x)}")
    spans = list(map(window_span, weight.shape[2:], dilation))
    if window.transposed:
        rows = zip(x.shape[2:], spans, steps, padding, extra, strict=True)
        counts = [(size - 1) * step - 2 * amount + span + added for size, span, step, amount, added in rows]
    else:
        counts = list(map(window_count, x.shape[2:], spans, steps, padding))
    for count in counts:
        require(
            count >= (0 if window.transposed else 1),
            lambda: f"a kernel of {shape(weight)} does not fit the input's {shape(x)}",
        )
    if not is_empty(x.shape[:2]):
        require(has_elements([*x.shape, *weight.shape]), lambda: f"cannot convolve {shape(x)} with {shape(weight)}")
        if window.transposed:
            is_valid = all(hint(added) < max(hints(pair)) for added, *pair in zip(extra, steps, dilation, strict=True))
            require(is_valid, lambda: f"output_padding {extra} must be below stride or dilation")
    return [x.shape[0], produced, *counts]


def as_image(x: Tensor | Spec) -> Spec:
    """One spatial dim is run as two, of which the first has size 1."""
    x = spec_of(x)
    if len(x.sizes) != 3:
        return x
    (batch, channels, length), strides = x.sizes, x.strides
    return Spec([batch, channels, 1, length], [*strides[:2], times(length, strides[2]), strides[2]], x.dtype)


def input_image(x: Tensor) -> Spec:
    """A sequence is made contiguous first, so that no permutation of it passes for channels-last."""
    return as_image(made_contiguous(x) if x.ndim == 3 else x)


def _memory_format(on: Target, x: Tensor, weight: Tensor, window: Window) -> torch.memory_format | None:
    """Channels-last if either is, unless NNPACK serves the call. None where only stock can ask for the library."""
    formats = {suggested_format(input_image(x)), suggested_format(as_image(weight))}
    if torch.channels_last_3d in formats:
        is_hidden = on.onednn and not compat.is_onednn_enabled()  # By export, so that stock would miss oneDNN.
        can_ask = is_hidden and not any_unbacked(*x.shape, *weight.shape)
        return torch.channels_last_3d if can_ask and _backend(on, x, weight, window).startswith("Mkldnn") else None
    if torch.channels_last not in formats:
        return torch.contiguous_format
    if x.dtype == weight.dtype == torch.float32 and not window.transposed and not on.onednn:
        if any_unbacked(*x.shape, *weight.shape):
            return None
        if surely(x.shape[0] >= _NNPACK_LEAST_BATCH) and _backend(on, x, weight, window) == "NnpackSpatial":
            return torch.contiguous_format
    return torch.channels_last


def laid_out(sizes: Ints, dtype: torch.dtype, memory_format: torch.memory_format) -> Spec:
    if len(sizes) == 3 and memory_format == torch.channels_last:
        return Spec(sizes, dense.in_order(sizes, (0, 2, 1)), dtype)
    return formatted(sizes, dtype, memory_format)


def _backend(on: Target, x: Tensor, weight: Tensor, window: Window) -> str:
    return backend_of(on, [each.new_empty(hints(each.shape)) for each in (x, weight)], window)


def _may_be_winograd(on: Target, x: Tensor, weight: Tensor, window: Window) -> bool:
    """Apple's processors have such a kernel for depthwise inference, whose result is contiguous."""
    if x.dtype != torch.float32 or [example_of(size) for size in weight.shape[1:]] != [1, 3, 3]:
        return False
    return _backend(on, x, weight, window) == "Winograd3x3Depthwise"


def _format_of_group(
    x: Tensor | Spec, dim: int, groups: int, memory_format: torch.memory_format
) -> torch.memory_format:
    """What one group's share of a tensor suggests, once the whole has been put into `memory_format`."""
    image = as_image(x)
    whole = made_contiguous(Spec(hints(image.sizes), hints(image.strides), x.dtype), memory_format)
    share = whole._replace(sizes=with_size(whole.sizes, dim, whole.sizes[dim] // groups))
    return suggested_format(made_contiguous(share, suggested_format(whole)))


def _joined(
    on: Target, sizes: Ints, x: Tensor, weight: Tensor, window: Window, memory_format: torch.memory_format
) -> Spec:
    """The slow kernels run each group alone and join the results. Groups of single elements show no format."""
    groups = hint(window.groups)
    if groups > 1 and x.ndim < 5 and memory_format == torch.channels_last:
        shares = ((input_image(x), 1), (weight, 0))
        is_shown = memory_format in (_format_of_group(each, dim, groups, memory_format) for each, dim in shares)
        is_lost = not is_shown or math.prod(hints(sizes[1:])) == groups
        if is_lost and _backend(on, x, weight, window).startswith("Slow"):
            return new(sizes, x.dtype)
    return laid_out(sizes, x.dtype, memory_format)


def scaled(on: Target, x: Tensor, weight: Tensor) -> Spec:
    """An empty batch is multiplied by one weight, and keeps that layout if its sizes stay."""
    _, strides, dtype, *_ = promoted(on, as_image(x), new((), weight.dtype))
    return Spec(x.shape, [*strides[:2], strides[3]] if x.ndim == 3 else strides, dtype)


@kernel("convolution")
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
    window = Window(stride, padding, dilation, transposed, output_padding, groups)
    sizes = convolved_sizes(input, weight, window)
    if bias is not None:
        require_sizes(bias, sizes[1:2], "bias")
    memory_format = _memory_format(on, input, weight, window)
    if is_empty(input.shape):
        require(
            is_empty(input.shape[1:2]) or has_elements(weight.shape), lambda: f"the weight is empty: {shape(weight)}"
        )
        return scaled(on, input, weight) if hints(sizes) == hints(input.shape) and hint(sizes[1]) else AsStock()
    require_same_dtype(input, weight)
    if bias is not None and bias.dtype != input.dtype:  # The library chosen decides.
        return AsStock()
    if is_empty(sizes):  # The padding has removed the whole image. Only oneDNN takes that.
        is_slow = _backend(on, input, weight, window).startswith("Slow")
        require_of_device(not is_slow, lambda: f"the result would be empty, of sizes {list(sizes)}")
        return laid_out(sizes, input.dtype, memory_format or torch.channels_last_3d)
    is_general = transposed or any(hint(each) != 1 for each in dilation)
    require_kernel_for(input, FLOATS | {torch.int64} if is_general else REALS)
    if memory_format is None or (memory_format == torch.channels_last and _may_be_winograd(on, input, weight, window)):
        return AsStock()
    return _joined(on, sizes, input, weight, window, memory_format)


def _weight_gradient_format(
    on: Target, x: Tensor, weight: Tensor, window: Window, is_wanted: bool
) -> torch.memory_format:
    """In a channels-last call, two slow kernels ask the weight again. With size-1 dims it may answer otherwise."""
    channels_last = torch.channels_last
    filters = made_contiguous(as_image(weight), channels_last)
    if suggested_format(filters) == channels_last:
        return channels_last
    if _backend(on, x, weight, window) not in ("Slow2d", "SlowTranspose2d"):
        return channels_last
    if is_wanted and not is_contiguous(new(filters.sizes, x.dtype), channels_last):
        images = made_contiguous(input_image(x), channels_last)
        require_of_device(
            suggested_format(images) != channels_last, lambda: f"the weight's strides {weight.stride()} are ambiguous"
        )
    return torch.contiguous_format


@kernel("convolution_backward")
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
    window = Window(stride, padding, dilation, transposed, output_padding, groups)
    is_undilated = 0 in map(example_of, dilation)  # Only the slow kernels mind.
    with unchecked(is_undilated and not (output_mask[0] and _backend(on, input, weight, window).startswith("Slow"))):
        sizes = convolved_sizes(input, weight, window)
    require(transposed or not any(output_padding), lambda: "output_padding needs a transposed convolution")
    memory_format = _memory_format(on, input, weight, window)
    if is_empty(input.shape):
        return masked((like(input), like(weight), new(bias_sizes or [0], weight.dtype)), output_mask)
    given, expected = examples(grad_output.shape), examples(sizes)
    only_batch_differs = given != expected and given[1:] == expected[1:]
    with unchecked(only_batch_differs and _backend(on, input, weight, window) == "Slow2d"):  # It counts no images.
        require_sizes(grad_output, sizes, "the gradient")
    if memory_format is None:
        return AsStock()
    require_same_dtype(input, grad_output)
    if weight.dtype != input.dtype:
        is_converted = weight.dtype.is_floating_point or weight.itemsize == 1  # By oneDNN.
        with unchecked(is_converted and _backend(on, input, weight, window).startswith("Mkldnn")):
            require_same_dtype(input, weight)
    require_kernel_for(input, FLOATS)
    weight_format = memory_format
    if memory_format == torch.channels_last:
        weight_format = _weight_gradient_format(on, input, weight, window, output_mask[1])
    grad_input = _joined(on, input.shape, input, weight, window, memory_format)
    grad_weight = laid_out(weight.shape, input.dtype, weight_format)
    return masked((grad_input, grad_weight, new(sizes[1:2], input.dtype)), output_mask)
