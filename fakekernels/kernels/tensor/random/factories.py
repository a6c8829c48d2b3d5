"""New tensors of random numbers, at the sizes given."""

from __future__ import annotations

import torch
from torch import Generator

from fakekernels.kernels.tensor.options import Device, DType, Layout, Pin, sized, unless_pinned
from fakekernels.kernels.tensor.random.sampling import require_random_range
from fakekernels.layouts.symbolic import Int, Ints, is_empty
from fakekernels.rules.checks import require_dtype, require_kernel_for
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, REALS
from fakekernels.rules.results import Defer, Spec
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorFactories.cpp", CPU | CUDA)


def require_normal(sizes: Ints, dtype: torch.dtype) -> None:
    if not is_empty(sizes):
        require_kernel_for(dtype, INEXACT)


@kernel("randn", out=None)
def randn(on: Target, size: Ints, dtype: DType, layout: Layout, device: Device, pin_memory: Pin) -> Spec | Defer:
    dtype = dtype or on.default_dtype
    require_normal(size, dtype)
    return unless_pinned(sized(size, dtype), pin_memory)


@kernel("randn.generator", out=None)
def randn_generator(
    on: Target, size: Ints, generator: Generator | None, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return randn(on, size, dtype, layout, device, pin_memory)


@kernel("rand", out=None)
def rand(on: Target, size: Ints, dtype: DType, layout: Layout, device: Device, pin_memory: Pin) -> Spec | Defer:
    require_kernel_for(dtype or on.default_dtype, INEXACT)
    return randn(on, size, dtype, layout, device, pin_memory)


@kernel("rand.generator", out=None)
def rand_generator(
    on: Target, size: Ints, generator: Generator | None, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return rand(on, size, dtype, layout, device, pin_memory)


def _integers(on: Target, low: Int, high: Int, sizes: Ints, dtype: DType, pin_memory: Pin) -> Spec | Defer:
    dtype = dtype or on.default_dtype
    require_dtype(dtype, REALS | BOOL)
    require_random_range(low, high, dtype)
    return unless_pinned(sized(sizes, dtype), pin_memory)


@kernel("randint", out=None)
def randint(
    on: Target, high: Int, size: Ints, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return _integers(on, 0, high, size, dtype, pin_memory)


@kernel("randint.generator", out=None)
def randint_generator(
    on: Target,
    high: Int,
    size: Ints,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
) -> Spec | Defer:
    return _integers(on, 0, high, size, dtype, pin_memory)


@kernel("randint.low", out=None)
def randint_low(
    on: Target, low: Int, high: Int, size: Ints, dtype: DType, layout: Layout, device: Device, pin_memory: Pin
) -> Spec | Defer:
    return _integers(on, low, high, size, dtype, pin_memory)


@kernel("randint.low_generator", out=None)
def randint_low_generator(
    on: Target,
    low: Int,
    high: Int,
    size: Ints,
    generator: Generator | None,
    dtype: DType,
    layout: Layout,
    device: Device,
    pin_memory: Pin,
) -> Spec | Defer:
    return _integers(on, low, high, size, dtype, pin_memory)
