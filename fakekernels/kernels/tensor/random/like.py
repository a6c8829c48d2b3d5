"""New tensors of random numbers, laid out like another. Their out= forms take the dtype of the out tensor."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from fakekernels.kernels.tensor.options import Device, DType, Format, Layout, Pin, like_in, like_unless_pinned
from fakekernels.kernels.tensor.random.factories import require_normal
from fakekernels.kernels.tensor.random.sampling import require_random_range
from fakekernels.layouts.symbolic import Int
from fakekernels.rules.checks import require, require_kernel_for
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, REALS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Defer, Spec
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorFactories.cpp", CPU | CUDA)


def _rand_like_out(on: Target, self: Tensor, memory_format: Format) -> Spec:
    return like_in(self, None, memory_format)


def _rand_like_generator_out(on: Target, self: Tensor, generator: Generator | None, memory_format: Format) -> Spec:
    return like_in(self, None, memory_format)


@kernel("rand_like", out=Out(rule=_rand_like_out, sets_dtype=True))
def rand_like(
    on: Target, self: Tensor, dtype: DType, layout: Layout, device: Device, pin_memory: Pin, memory_format: Format
) -> Spec | Defer:
    require_kernel_for(dtype or self.dtype, INEXACT)
    return like_unless_pinned(self, dtype, pin_memory, memory_format)


@kernel("rand_like.generator", out=Out(rule=_rand_like_generator_out, sets_dtype=True))
def rand_like_generator(
    on: Target,
    self: Tensor,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return rand_like(on, self, dtype, layout, device, pin_memory, memory_format)


@kernel("randn_like", out=Out(rule=_rand_like_out, sets_dtype=True))
def randn_like(
    on: Target, self: Tensor, dtype: DType, layout: Layout, device: Device, pin_memory: Pin, memory_format: Format
) -> Spec | Defer:
    require_normal(self.shape, dtype or self.dtype)
    return like_unless_pinned(self, dtype, pin_memory, memory_format)


@kernel("randn_like.generator", out=Out(rule=_rand_like_generator_out, sets_dtype=True))
def randn_like_generator(
    on: Target,
    self: Tensor,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return randn_like(on, self, dtype, layout, device, pin_memory, memory_format)


def _integers(
    x: Tensor, low: Int, high: Int | Tensor, dtype: DType, pin_memory: Pin, memory_format: Format
) -> Spec | Defer:
    require_kernel_for(dtype or x.dtype, REALS | BOOL)
    if isinstance(high, Tensor):
        require(high.ndim == 0 and high.device.type == "cpu", lambda: "high must be a scalar on the CPU")
    else:
        require_random_range(low, high, dtype or x.dtype)
    return like_unless_pinned(x, dtype, pin_memory, memory_format)


def _integers_out(x: Tensor, low: Int, high: Int | Tensor, memory_format: Format) -> Spec:
    if not isinstance(high, Tensor):
        require_random_range(low, high, torch.int64)
    return like_in(x, None, memory_format)


def _randint_like_out(on: Target, self: Tensor, high: Int | Tensor, memory_format: Format) -> Spec:
    return _integers_out(self, 0, high, memory_format)


@kernel("randint_like", "randint_like.Tensor", out=Out(rule=_randint_like_out, sets_dtype=True), reads_cpu_tensors=True)
def randint_like(
    on: Target,
    self: Tensor,
    high: Int | Tensor,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return _integers(self, 0, high, dtype, pin_memory, memory_format)


def _randint_like_generator_out(
    on: Target, self: Tensor, high: Int | Tensor, generator: Generator | None, memory_format: Format
) -> Spec:
    return _integers_out(self, 0, high, memory_format)


@kernel(
    "randint_like.generator",
    "randint_like.Tensor_generator",
    out=Out(rule=_randint_like_generator_out, sets_dtype=True),
)
def randint_like_generator(
    on: Target,
    self: Tensor,
    high: Int | Tensor,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return _integers(self, 0, high, dtype, pin_memory, memory_format)


def _randint_like_low_out(on: Target, self: Tensor, low: Int, high: Int, memory_format: Format) -> Spec:
    return _integers_out(self, low, high, memory_format)


@kernel("randint_like.low_dtype", out=Out(rule=_randint_like_low_out, sets_dtype=True))
def randint_like_low(
    on: Target,
    self: Tensor,
    low: Int,
    high: Int,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return _integers(self, low, high, dtype, pin_memory, memory_format)


def _randint_like_low_generator_out(
    on: Target, self: Tensor, low: Int, high: Int, generator: Generator | None, memory_format: Format
) -> Spec:
    return _integers_out(self, low, high, memory_format)


@kernel("randint_like.low_generator_dtype", out=Out(rule=_randint_like_low_generator_out, sets_dtype=True))
def randint_like_low_generator(
    on: Target,
    self: Tensor,
    low: Int,
    high: Int,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
    memory_format: Format,
) -> Spec | Defer:
    return _integers(self, low, high, dtype, pin_memory, memory_format)
