"""Activations."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.pointwise.comparisons import clamp
from fakekernels.layouts.symbolic import is_empty
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_dtype,
    require_kernel_for,
    require_same_dtype,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS, INTS, REALS, Scalar, accumulator
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, iterate, uniform, written_over
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, contiguous_like, like, nothing
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Activation.cpp", CPU | CUDA)


@kernel("relu")
def relu(on: Target, self: Tensor) -> Spec:
    return uniform(self, built_for=REALS)


def _forward(x: Tensor, *parameters: Scalar) -> Spec:
    require_all_fit(parameters, accumulator(x.dtype))
    return uniform(x, built_for=FLOATS)


@kernel("elu", out=ITERATES_UNCAST)
def elu(on: Target, self: Tensor, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Spec:
    return _forward(self, alpha, scale, input_scale)


@kernel("leaky_relu", out=ITERATES_UNCAST)
def leaky_relu(on: Target, self: Tensor, negative_slope: Scalar) -> Spec:
    return _forward(self, negative_slope)


@kernel("softplus", out=ITERATES_UNCAST)
def softplus(on: Target, self: Tensor, beta: Scalar, threshold: Scalar) -> Spec:
    return _forward(self, beta, threshold)


@kernel("hardshrink", out=ITERATES_UNCAST)
def hardshrink(on: Target, self: Tensor, lambd: Scalar) -> Spec:
    return _forward(self, lambd)


@kernel("celu")
def celu(on: Target, self: Tensor, alpha: Scalar) -> Spec:
    require(alpha != 0, lambda: "alpha cannot be 0")
    return _forward(self, alpha)


@kernel("softshrink", out=ITERATES_UNCAST)
def softshrink(on: Target, self: Tensor, lambd: Scalar) -> Spec:
    result = uniform(self, built_for=FLOATS)
    most = torch.finfo(self.dtype).max
    require((lambd >= 0) & (lambd <= most), lambda: f"lambda must lie in [0, {most}], got {lambd}")
    return result


def require_approximation(name: str) -> None:
    require(name in ("none", "tanh"), lambda: f"approximate must be 'none' or 'tanh', got {name!r}")


@kernel("gelu", out=ITERATES_UNCAST)
def gelu(on: Target, self: Tensor, approximate: str) -> Spec:
    require_approximation(approximate)
    return uniform(self, built_for=FLOATS)


@kernel("threshold", out=ITERATES)
def threshold(on: Target, self: Tensor, threshold: Scalar, value: Scalar) -> Spec:
    require_all_fit((threshold, value), accumulator(self.dtype))
    return uniform(self, built_for=REALS)


def _hardtanh_out(on: Target, self: Tensor, min_val: Scalar, max_val: Scalar) -> Spec:
    require_dtype(self, REALS)
    if self.dtype in INTS:
        require_all_fit((min_val, max_val), torch.int64)
        min_val, max_val = (int(limit) if type(limit) is float else limit for limit in (min_val, max_val))
        if self.dtype == torch.uint8 and on.release < versions.HARDTANH_CLIPS_UNSIGNED_LIMITS:
            require(
                min_val >= 0 and max_val >= 0, lambda: f"an unsigned tensor cannot have limits {min_val} and {max_val}"
            )
    return clamp(on, self, min_val, max_val)


@kernel("hardtanh", out=ITERATES_UNCAST._replace(rule=_hardtanh_out))
def hardtanh(on: Target, self: Tensor, min_val: Scalar, max_val: Scalar) -> Spec:
    return like(self, _hardtanh_out(on, self, min_val, max_val).dtype)


@kernel("log_sigmoid_forward", out=None)
def log_sigmoid_forward(on: Target, self: Tensor) -> tuple[Spec, Spec]:
    require_kernel_for(self, FLOATS)
    return (like(self), nothing(self.dtype)) if on.is_cuda else (contiguous_like(self), contiguous_like(self))


@kernel("log_sigmoid_forward.output")
def log_sigmoid_forward_out(on: Target, self: Tensor, *, out: Sequence[Tensor]) -> tuple[Tensor | Resized, ...]:
    if on.is_cuda:
        return into(out[0], uniform(self, built_for=FLOATS)), out[1]
    result, buffer = log_sigmoid_forward(on, self)
    return into(out[0], result), into(out[1], buffer, Out(restrides=True))


@kernel("_prelu_kernel")
def prelu_kernel(on: Target, self: Tensor, weight: Tensor) -> Spec:
    return written_over(like(self), uniform(self, weight, built_for=FLOATS))


def _randomly_leaky(on: Target, x: Tensor, noise: Tensor, training: bool) -> Spec:
    if not on.is_cuda:
        require_sizes(noise, x.shape, "noise")
    elif is_empty(x.shape):
        return contiguous_like(x)
    require_kernel_for(x, FULL_FLOATS | {torch.bfloat16} if training and not on.is_cuda else FLOATS)
    if training:
        require_same_dtype(x, noise)
    return contiguous_like(x) if training or on.is_cuda else iterate([x], x.dtype)


@kernel("rrelu_with_noise", out=None)
def rrelu_with_noise(
    on: Target,
    self: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    generator: torch.Generator | None,
) -> Spec:
    _randomly_leaky(on, self, noise, training)
    return contiguous_like(self)


@kernel("rrelu_with_noise.out")
def rrelu_with_noise_out(
    on: Target,
    self: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    generator: torch.Generator | None,
    *,
    out: Sequence[Tensor],
) -> Tensor | Resized:
    result = _randomly_leaky(on, self, noise, training)
    is_resized = on.is_cuda or not training or on.release >= versions.RRELU_RESIZES_OUT
    return into(out[0], result) if is_resized else out[0]


@kernel("rrelu_with_noise_functional")
def rrelu_with_noise_functional(
    on: Target,
    self: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    generator: torch.Generator | None,
) -> tuple[Spec, Spec]:
    _randomly_leaky(on, self, noise, training)
    return like(self), like(noise)
