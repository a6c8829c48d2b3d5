"""New tensors, copies and fills."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import has_symbolic_sizes
from fakekernels.kernels.tensor.options import (
    Device,
    DType,
    Format,
    Layout,
    Pin,
    in_format,
    like_in,
    like_unless_pinned,
    sized,
    unless_pinned,
)
from fakekernels.layouts.symbolic import Ints, all_same, equals, has_elements, surely
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_fill,
    require_fits,
    require_kernel_for,
    require_lengths_not_negative,
    require_ndim,
    shape,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import INEXACT, NUMBERS, Scalar, at_least_float, common_dtype, dtype_of_number
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import AsStock, Defer, Resized, Spec, like, new, suggested_format
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorFactories.cpp, RangeFactories.cpp, Fill.cpp", CPU | CUDA)


@kernel("clone")
def clone(on: Target, self: Tensor, memory_format: Format) -> Spec:
    return like_in(self, None, memory_format)


@kernel("_to_copy", out=None, source="TensorConversions.cpp")
def to_copy(
    on: Target,
    self: Tensor,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    non_blocking: bool,
    memory_format: Format,
) -> Spec | Defer:
    return like_unless_pinned(self, dtype, pin_memory, memory_format)


def _empty_like_out(on: Target, self: Tensor, memory_format: Format) -> Spec:
    return like_in(self, None, memory_format)


@kernel("empty_like", "zeros_like", "ones_like", out=Out(rule=_empty_like_out, sets_dtype=True))
def empty_like(
    on: Target, self: Tensor, dtype: DType, layout: Layout, device: Device, pin_memory: Pin, memory_format: Format
) -> Spec | Defer:
    return like_unless_pinned(self, dtype, pin_memory, memory_format)


def _full_like_out(on: Target, self: Tensor, fill_value: Scalar, memory_format: Format) -> Spec:
    return like_in(self, None, memory_format)


@kernel("full_like", out=Out(rule=_full_like_out, sets_dtype=True))
def full_like(
    on: Target,
    self: Tensor,
    fill_value: Scalar,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    require_fill(on, fill_value, dtype or self.dtype, self.shape)
    return like_unless_pinned(self, dtype, pin_memory, memory_format)


@kernel("fill.Scalar", "fill.Tensor")
def fill(on: Target, self: Tensor, value: Any) -> Spec:
    if isinstance(value, Tensor):
        require_ndim(value, [0], "value")
    else:
        require_fill(on, value, self.dtype, self.shape)
    return like(self)


@kernel("zero")
def zero(on: Target, self: Tensor) -> Spec:
    return like(self)


def _filled(on: Target, sizes: Ints, value: Scalar, dtype: torch.dtype) -> Spec:
    require_fill(on, value, dtype, sizes)
    return sized(sizes, dtype)


@kernel("full", out=None)
def full(
    on: Target, size: Ints, fill_value: Scalar, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return unless_pinned(_filled(on, size, fill_value, dtype or dtype_of_number(on, fill_value)), pin_memory)


@kernel("full.out")
def full_out(on: Target, size: Ints, fill_value: Scalar, *, out: Sequence[Tensor]) -> Tensor | Resized:
    return into(out[0], _filled(on, size, fill_value, out[0].dtype))


@kernel("new_full", out=None)
def new_full(
    on: Target,
    self: Tensor,
    size: Ints,
    fill_value: Scalar,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
) -> Spec | Defer:
    return full(on, size, fill_value, dtype or self.dtype, layout, device, pin_memory)


@kernel("new_full.out")
def new_full_out(
    on: Target, self: Tensor, size: Ints, fill_value: Scalar, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    return full_out(on, size, fill_value, out=out)


@kernel("new_empty.out", "new_zeros.out", "new_ones.out", "new_empty_strided.out", source="native_functions.yaml")
def new_empty_out(
    on: Target, self: Tensor, size: Ints, stride: Ints = (), *, out: Sequence[Tensor]
) -> Tensor | Resized:
    return into(out[0], sized(size, out[0].dtype))


@kernel("scalar_tensor", out=None)
def scalar_tensor(on: Target, s: Scalar, dtype: DType, layout: Layout, device: Device, pin_memory: Pin) -> Defer:
    require_fill(on, s, dtype or on.default_dtype, ())
    return Defer("the fake mode keeps the value, as a constant")


def _spaced_dtype(on: Target, start: Any, end: Any, steps: int, dtype: DType) -> torch.dtype:
    require(steps >= 0, lambda: f"steps cannot be negative, got {steps}")
    natural = at_least_float(on, common_dtype(on, (start, end)))
    dtype = dtype or natural
    require(dtype.is_complex or not natural.is_complex, lambda: f"complex ends cannot go into {dtype}")
    return dtype


def _spaced(on: Target, start: Any, end: Any, steps: int, dtype: DType) -> Spec:
    """Only data tells whether an end that is a tensor fits."""
    dtype = _spaced_dtype(on, start, end, steps, dtype)
    if steps == 1 and not isinstance(start, Tensor):
        require_fill(on, start, dtype, ())
    elif steps > 1:
        require_kernel_for(dtype, NUMBERS)
        require_all_fit((each for each in (start, end) if not isinstance(each, Tensor)), dtype)
    return sized([steps], dtype)


@kernel("linspace", out=None)
def linspace(
    on: Target, start: Scalar, end: Scalar, steps: int, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return unless_pinned(_spaced(on, start, end, steps, dtype), pin_memory)


@kernel("linspace.out")
def linspace_out(on: Target, start: Scalar, end: Scalar, steps: int, *, out: Sequence[Tensor]) -> Tensor | Resized:
    result = _spaced(on, start, end, steps, out[0].dtype)
    return out[0] if equals(out[0].numel(), steps) else into(out[0], result)


@kernel("linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor", out=None)
def linspace_tensor(
    on: Target, start: Any, end: Any, steps: int, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> AsStock:
    _spaced(on, start, end, steps, dtype)
    return AsStock()


@kernel("logspace", "logspace.Tensor_Tensor", "logspace.Tensor_Scalar", "logspace.Scalar_Tensor", out=None)
def logspace(
    on: Target,
    start: Any,
    end: Any,
    steps: int,
    base: float,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
) -> AsStock:
    dtype = _spaced_dtype(on, start, end, steps, dtype)
    if dtype in INEXACT:
        return AsStock()
    if steps > 1:
        _spaced(on, start, end, steps, dtype)
    elif steps == 1 and type(start) in (int, float):
        require_fits(_power(base, start), dtype)
    return AsStock()


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):  # C gives an infinity or NaN, and no integer holds either.
        return math.inf


@kernel("_local_scalar_dense", source="Scalar.cpp")
def local_scalar_dense(on: Target, self: Tensor) -> AsStock:
    require(has_elements(self.shape), lambda: f"needs an element, got {shape(self)}")
    return AsStock()


@kernel("resize", in_place=False, source="Resize.cpp")
def resize(on: Target, self: Tensor, size: Ints, memory_format: Format) -> Spec:
    require_lengths_not_negative(size)
    if memory_format is None:
        return like(self) if surely(all_same(self.shape, size)) else new(size, self.dtype)
    return in_format(size, self.dtype, memory_format)


@kernel("resize_", source="Resize.cpp")
def resize_in_place(on: Target, self: Tensor, size: Ints, memory_format: Format) -> Tensor | Resized | Defer:
    result = resize(on, self, size, memory_format)
    if not has_symbolic_sizes(self):
        return Defer("stock resizes a tensor of static sizes rightly")
    return self if memory_format is None and surely(all_same(self.shape, size)) else Resized(self, result)


@kernel("resize_as", in_place=False, source="Resize.cpp")
def resize_as(on: Target, self: Tensor, the_template: Tensor, memory_format: Format) -> Spec:
    if memory_format == torch.preserve_format:
        memory_format = suggested_format(the_template)
    return resize(on, self, the_template.shape, memory_format)


@kernel("resize_as_", source="Resize.cpp")
def resize_as_in_place(
    on: Target, self: Tensor, the_template: Tensor, memory_format: Format
) -> Tensor | Resized | Defer:
    if memory_format == torch.preserve_format:
        memory_format = suggested_format(the_template)
    return resize_in_place(on, self, the_template.shape, memory_format)
