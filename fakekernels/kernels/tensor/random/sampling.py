"""Random sampling."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from fakekernels.layouts.symbolic import Int, hint, is_empty
from fakekernels.rules import elementwise
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_dtype,
    require_expandable,
    require_kernel_for,
    require_ndim,
    require_writable,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, FLOATS, FULL_FLOATS, INEXACT, REALS, DTypes
from fakekernels.rules.elementwise import iterate, promoted, written_over
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, contiguous_like, like, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Distributions.cpp, DistributionTemplates.h, Dropout.cpp", CPU | CUDA)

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


def _require_deviation(deviation: Tensor | float) -> None:
    if isinstance(deviation, Tensor):
        require(not deviation.is_complex(), lambda: "std cannot be complex")
    else:
        require(deviation >= 0, lambda: f"std cannot be negative, got {deviation}")


@kernel("uniform", out=_FILLS)
def uniform(on: Target, self: Tensor, from_: float, to: float, generator: Generator | None) -> Spec:
    require_kernel_for(self, INEXACT)
    most = torch.finfo(self.dtype).max
    is_valid = (-most <= from_) & (from_ <= to) & (to <= most) & (to - from_ <= most)
    require(is_valid, lambda: f"needs from <= to, within the range of {self.dtype}; got {from_} and {to}")
    return like(self)


@kernel("cauchy", out=_FILLS)
def cauchy(on: Target, self: Tensor, median: float, sigma: float, generator: Generator | None) -> Spec:
    _require_positive(sigma, "sigma")
    require_dtype(self, FLOATS)
    return like(self)


@kernel("log_normal", out=_FILLS)
def log_normal(on: Target, self: Tensor, mean: float, std: float, generator: Generator | None) -> Spec:
    _require_positive(std, "std")
    return _drawn(self)


@kernel("exponential", out=_FILLS)
def exponential(on: Target, self: Tensor, lambd: float, generator: Generator | None) -> Spec:
    _require_positive(lambd, "lambd")
    return _drawn(self)


@kernel("geometric", out=_FILLS)
def geometric(on: Target, self: Tensor, p: float, generator: Generator | None) -> Spec:
    require(0 < p < 1, lambda: f"p must lie in (0, 1), got {p}")
    return _drawn(self, REALS)


@kernel("random", out=_FILLS)
def random(on: Target, self: Tensor, generator: Generator | None) -> Spec:
    return _drawn(self, REALS | BOOL)


@kernel("random.from", out=_FILLS)
def random_from(on: Target, self: Tensor, from_: int, to: int | None, generator: Generator | None) -> Spec:
    result = random(on, self, generator)
    if to is not None and not self.is_complex():
        require_random_range(from_, to, self.dtype)
    return result


@kernel("random.to", out=_FILLS)
def random_to(on: Target, self: Tensor, to: int, generator: Generator | None) -> Spec:
    return random_from(on, self, 0, to, generator)


@kernel("normal_functional")
def normal_functional(on: Target, self: Tensor, mean: float, std: float, generator: Generator | None) -> Spec:
    _require_deviation(std)
    return _drawn(self, INEXACT)


@kernel("normal.Tensor_Tensor", "normal.float_Tensor")
def normal(on: Target, mean: Tensor | float, std: Tensor | float, generator: Generator | None) -> Spec:
    _require_deviation(std)
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    result = new(broadcast(*(each.shape for each in tensors)), tensors[0].dtype)
    if not is_empty(result.sizes):
        require_kernel_for(result, INEXACT)
    return result


kernel("normal.Tensor_float", out=None)(normal)


@kernel("normal.Tensor_float_out")
def normal_out(
    on: Target, mean: Tensor, std: float, generator: Generator | None, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    """The mean is broadcast with the out tensor, which is never shrunk."""
    _require_deviation(std)
    return into(out[0], new(broadcast(mean.shape, out[0].shape), out[0].dtype))


@kernel("bernoulli", out=_FILLS, in_place=False)
def bernoulli(on: Target, self: Tensor, generator: Generator | None) -> Spec:
    if not is_empty(self.shape):
        require_kernel_for(self, FLOATS)
    return contiguous_like(self)


@kernel("bernoulli.Tensor", out=_FILLS)
def bernoulli_tensor(on: Target, self: Tensor, p: Tensor, generator: Generator | None) -> Spec:
    if not is_empty(self.shape):
        require_kernel_for(p, FLOATS)
        require_expandable(p.shape, self.shape, "p")
    return _drawn(self, REALS | BOOL)


@kernel("bernoulli_.float")
def bernoulli_float(on: Target, self: Tensor, p: float, generator: Generator | None) -> Tensor:
    require(0 <= p <= 1, lambda: f"p must lie in [0, 1], got {p}")
    require_writable(self)
    _drawn(self, REALS | BOOL)
    return self


@kernel("poisson")
def poisson(on: Target, self: Tensor, generator: Generator | None) -> Spec:
    require_kernel_for(self, FLOATS)
    return contiguous_like(self)


def _drawn_for_each(on: Target, x: Tensor, *others: Tensor) -> Spec:
    result = elementwise.uniform(x, *others, built_for=on.either(cpu=FULL_FLOATS, cuda=FLOATS))
    return written_over(contiguous_like(x), result)


@kernel("_standard_gamma", "_sample_dirichlet")
def standard_gamma(on: Target, self: Tensor, generator: Generator | None) -> Spec:
    return _drawn_for_each(on, self)


@kernel("binomial")
def binomial(on: Target, count: Tensor, prob: Tensor, generator: Generator | None) -> Spec:
    return _drawn_for_each(on, count, prob)


@kernel("_standard_gamma_grad")
def standard_gamma_grad(on: Target, self: Tensor, output: Tensor) -> Spec:
    return _drawn_for_each(on, self, output)


@kernel("_dirichlet_grad")
def dirichlet_grad(on: Target, x: Tensor, alpha: Tensor, total: Tensor) -> Spec:
    require_kernel_for(x, FULL_FLOATS)
    return _drawn_for_each(on, x, alpha, total)


@kernel("multinomial", devices=CPU, out=Out(apart=True))
@kernel("multinomial", devices=CUDA, out=None)
def multinomial(on: Target, self: Tensor, num_samples: Int, replacement: bool, generator: Generator | None) -> Spec:
    require_ndim(self, (1, 2))
    require_dtype(self, FLOATS)
    categories = self.shape[-1]
    require(num_samples > 0, lambda: f"needs at least one sample, got {num_samples}")
    require(
        replacement or num_samples <= categories,
        lambda: f"cannot draw {num_samples} of {categories} without replacement",
    )
    require((categories > 0) & (categories <= _MAX_CATEGORIES), lambda: f"cannot draw among {categories} categories")
    return new([*self.shape[:-1], num_samples], torch.int64)


@kernel("multinomial.out", devices=CUDA)
def multinomial_out(
    on: Target, self: Tensor, num_samples: Int, replacement: bool, generator: Generator | None, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    """With replacement, a vector is drawn as the row of a matrix."""
    result = multinomial(on, self, num_samples, replacement, generator)
    return into(out[0], result, Out(restrides=self.ndim == 1 and replacement and hint(num_samples) > 1))


@kernel("native_dropout", devices=CPU)
def native_dropout(on: Target, input: Tensor, p: float, train: bool | None) -> tuple[Tensor | Spec, Spec]:
    if is_empty(input.shape):
        return input, like(input)
    mask = like(input, torch.bool)
    if train is False:
        return like(input), mask
    require(0 <= p <= 1, lambda: f"p must lie in [0, 1], got {p}")
    require_dtype(input, INEXACT)
    return promoted(on, input, mask), mask


@kernel("native_dropout", devices=CUDA, source="cuda/Dropout.cu")
def native_dropout_cuda(on: Target, input: Tensor, p: float, train: bool | None) -> tuple[Spec, Spec]:
    if input.dtype not in FLOATS and train is not False and p != 1 and not is_empty(input.shape):
        require_kernel_for(input, FLOATS)
    return like(input), like(input, torch.bool)


@kernel("native_dropout_backward", devices=CPU)
def native_dropout_backward(on: Target, grad_output: Tensor, mask: Tensor, scale: float) -> Spec:
    return promoted(on, promoted(on, grad_output, mask), scale)


@kernel("native_dropout_backward", devices=CUDA, source="cuda/Dropout.cu")
def native_dropout_backward_cuda(on: Target, grad_output: Tensor, mask: Tensor, scale: float) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_kernel_for(grad_output, FLOATS)
    return written_over(suggested_like(grad_output), iterate([grad_output, mask], grad_output.dtype))
