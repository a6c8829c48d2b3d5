"""Random sampling. Mirrors Distributions.cpp, DistributionTemplates.h and Dropout.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts.symbolic import Int, is_empty
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_ndim,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, FLOATS, FULL_FLOATS, INEXACT, REALS, DTypes
from fakekernels.rules.elementwise import promoted, uniform, written_over
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Spec, contiguous_like, like, new

_FILLS = Out(iterates=True)
_MAX_CATEGORIES = 2**24  # The last integer up to which float32 has no gaps.


def require_random_range(low: Int, high: Int, dtype: torch.dtype) -> None:
    require(low < high, lambda: f"needs low < high, got {low} and {high}")
    if type(low) is not int or type(high) is not int:  # Sizes are not guarded against the limits of a dtype.
        return
    if dtype == torch.bool:
        least, most = 0.0, 1.0
    else:
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        least, most = limits.min, limits.max
    require(least <= low and high - 1 <= most, lambda: f"the range from {low} to {high} does not fit {dtype}")


def _drawn(x: Tensor, built_for: DTypes = FLOATS) -> Spec:
    if not is_empty(x.shape):
        require_kernel_for(x, built_for)
    return like(x)


def _require_positive(value: float, name: str) -> None:
    require(value > 0, lambda: f"{name} must be positive, got {value}")


def _require_deviation(deviation: Any) -> None:
    if isinstance(deviation, Tensor):
        require(not deviation.is_complex(), lambda: "std cannot be complex")
    else:
        require(deviation >= 0, lambda: f"std cannot be negative, got {deviation}")


@kernel("uniform", out=_FILLS)
def uniform_draw(x: Tensor, low: float, high: float, generator: Any) -> Spec:
    require_kernel_for(x, INEXACT)
    most = torch.finfo(x.dtype).max
    is_valid = (-most <= low) & (low <= high) & (high <= most) & (high - low <= most)
    require(is_valid, lambda: f"needs from <= to, within the range of {x.dtype}; got {low} and {high}")
    return like(x)


@kernel("cauchy", out=_FILLS)
def cauchy(x: Tensor, median: float, sigma: float, generator: Any) -> Spec:
    _require_positive(sigma, "sigma")
    require_dtype(x, FLOATS)
    return like(x)


@kernel("log_normal", out=_FILLS)
def log_normal(x: Tensor, mean: float, deviation: float, generator: Any) -> Spec:
    _require_positive(deviation, "std")
    return _drawn(x)


@kernel("exponential", out=_FILLS)
def exponential(x: Tensor, rate: float, generator: Any) -> Spec:
    _require_positive(rate, "lambd")
    return _drawn(x)


@kernel("geometric", out=_FILLS)
def geometric(x: Tensor, probability: float, generator: Any) -> Spec:
    require(0 < probability < 1, lambda: f"p must lie in (0, 1), got {probability}")
    return _drawn(x, REALS)


@kernel("random", "random.to", "random.from", out=_FILLS)
def random_integers(x: Tensor, *args: Any) -> Spec:
    result, limits = _drawn(x, REALS | BOOL), args[:-1]
    if limits and limits[-1] is not None and not x.is_complex():
        require_random_range(limits[0] if len(limits) == 2 else 0, limits[-1], x.dtype)
    return result


@kernel("normal_functional")
def normal_like(x: Tensor, mean: float, deviation: float, generator: Any) -> Spec:
    _require_deviation(deviation)
    return _drawn(x, INEXACT)


@kernel("normal.Tensor_Tensor", "normal.float_Tensor")
def normal(mean: Any, deviation: Any, generator: Any) -> Spec:
    _require_deviation(deviation)
    tensors = [each for each in (mean, deviation) if isinstance(each, Tensor)]
    result = new(broadcast(*(each.shape for each in tensors)), tensors[0].dtype)
    if not is_empty(result.sizes):
        require_kernel_for(result, INEXACT)
    return result


kernel("normal.Tensor_float", out=None)(normal)


@kernel("normal.Tensor_float_out")
def normal_out(mean: Tensor, deviation: float, generator: Any, *, out: Sequence[Tensor]) -> Any:
    """The mean is broadcast with the out tensor, which is never shrunk."""
    _require_deviation(deviation)
    return into(out[0], new(broadcast(mean.shape, out[0].shape), out[0].dtype))


@kernel("bernoulli", out=_FILLS, in_place=False)
def bernoulli(probabilities: Tensor, generator: Any) -> Spec:
    if not is_empty(probabilities.shape):
        require_kernel_for(probabilities, FLOATS)
    return contiguous_like(probabilities)


@kernel("bernoulli.Tensor", out=_FILLS)
def bernoulli_like(x: Tensor, probabilities: Tensor, generator: Any) -> Spec:
    if not is_empty(x.shape):
        require_kernel_for(probabilities, FLOATS)
        require_expandable(probabilities.shape, x.shape, "p")
    return _drawn(x, REALS | BOOL)


@kernel("poisson")
def poisson(rates: Tensor, generator: Any) -> Spec:
    require_kernel_for(rates, FLOATS)
    return contiguous_like(rates)


@kernel("_standard_gamma", "_sample_dirichlet", "binomial", "_standard_gamma_grad", "_dirichlet_grad")
def draw_each(x: Tensor, *args: Any) -> Spec:
    result = uniform(x, *(each for each in args if isinstance(each, Tensor)), built_for=FULL_FLOATS)
    return written_over(contiguous_like(x), result)


@kernel("multinomial", out=Out(apart=True))
def multinomial(weights: Tensor, count: Int, replacement: bool, generator: Any) -> Spec:
    require_ndim(weights, (1, 2))
    require_dtype(weights, FLOATS)
    categories = weights.shape[-1]
    require(count > 0, lambda: f"needs at least one sample, got {count}")
    require(replacement or count <= categories, lambda: f"cannot draw {count} of {categories} without replacement")
    require((categories > 0) & (categories <= _MAX_CATEGORIES), lambda: f"cannot draw among {categories} categories")
    return new([*weights.shape[:-1], count], torch.int64)


@kernel("native_dropout")
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Any, ...]:
    if is_empty(x.shape):
        return x, like(x)
    mask = like(x, torch.bool)
    if train is False:
        return like(x), mask
    require(0 <= probability <= 1, lambda: f"p must lie in [0, 1], got {probability}")
    require_dtype(x, INEXACT)
    return promoted(x, mask), mask


@kernel("native_dropout_backward")
def dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Spec:
    return promoted(promoted(grad, mask), scale)
