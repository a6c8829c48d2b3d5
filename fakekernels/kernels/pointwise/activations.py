"""Activations and their backwards. Mirrors Activation.cpp and GatedLinearUnit.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import backends, versions
from fakekernels.kernels.pointwise.arithmetic import clamp
from fakekernels.layouts.symbolic import hint, with_size
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_dtype,
    require_expandable,
    require_fits,
    require_kernel_for,
    require_min_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    wrap_dim,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import COMPLEX, FLOATS, FULL_FLOATS, HALVES, INTS, REALS, accumulator
from fakekernels.rules.elementwise import (
    ITERATES,
    ITERATES_UNCAST,
    into_dtype,
    iterate,
    promoted,
    uniform,
    written_over,
)
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import STOCK, Spec, contiguous_like, is_contiguous, like

_Scalar = Any


@kernel("relu")
def relu(x: Tensor) -> Spec:
    return uniform(x, built_for=REALS)


@kernel("elu", "leaky_relu", "softplus", "hardshrink", out=ITERATES_UNCAST)
def with_parameters(x: Tensor, *parameters: _Scalar) -> Spec:
    require_all_fit(parameters, accumulator(x.dtype))
    return uniform(x, built_for=FLOATS)


@kernel("celu")
def celu(x: Tensor, alpha: _Scalar) -> Spec:
    require(alpha != 0, lambda: "alpha cannot be 0")
    return with_parameters(x, alpha)


@kernel("softshrink", out=ITERATES_UNCAST)
def softshrink(x: Tensor, limit: _Scalar) -> Spec:
    result = uniform(x, built_for=FLOATS)
    most = torch.finfo(x.dtype).max
    require((limit >= 0) & (limit <= most), lambda: f"lambda must lie in [0, {most}], got {limit}")
    return result


def _require_approximation(name: str) -> None:
    require(name in ("none", "tanh"), lambda: f"approximate must be 'none' or 'tanh', got {name!r}")


@kernel("gelu", out=ITERATES_UNCAST)
def gelu(x: Tensor, approximate: str) -> Spec:
    _require_approximation(approximate)
    return uniform(x, built_for=FLOATS)


@kernel("gelu_backward", out=ITERATES)
def gelu_backward(grad: Tensor, x: Tensor, approximate: str) -> Spec:
    _require_approximation(approximate)
    is_plain = approximate == "none" and x.dtype == torch.float32 and backends.uses_onednn()
    if is_plain and hint(x.numel()) > 1 and is_contiguous(x):
        require_sizes(grad, x.shape, "the gradient")  # oneDNN serves these, and does not broadcast.
        require_dtype(grad, HALVES | {torch.float32}, "the gradient")
    return promoted(grad, x, built_for=FLOATS) if grad.dtype in (x.dtype, *COMPLEX) or x.is_complex() else STOCK


@kernel("threshold", out=ITERATES)
def threshold(x: Tensor, limit: _Scalar, value: _Scalar) -> Spec:
    require_all_fit((limit, value), accumulator(x.dtype))
    return uniform(x, built_for=REALS)


@kernel("threshold_backward", out=ITERATES)
def threshold_backward(grad: Tensor, x: Tensor, limit: _Scalar) -> Spec:
    result = promoted(x, grad, built_for=REALS)
    require_fits(limit, accumulator(result.dtype), "threshold")
    return result


def _clamped(x: Tensor, low: _Scalar, high: _Scalar) -> Spec:
    require_dtype(x, REALS)
    if x.dtype in INTS:
        require_all_fit((low, high), torch.int64)
        low, high = (int(limit) if type(limit) is float else limit for limit in (low, high))
        if x.dtype == torch.uint8 and versions.TORCH < versions.HARDTANH_CLIPS_UNSIGNED_LIMITS:
            require(low >= 0 and high >= 0, lambda: f"an unsigned tensor cannot have limits {low} and {high}")
    return clamp(x, low, high)


@kernel("hardtanh", out=ITERATES_UNCAST._replace(rule=_clamped))
def hardtanh(x: Tensor, low: _Scalar, high: _Scalar) -> Spec:
    return like(x, _clamped(x, low, high).dtype)


@kernel("hardtanh_backward", "softplus_backward", "hardshrink_backward", "softshrink_backward", out=ITERATES)
def backward_with_parameters(grad: Any, x: Any, *parameters: _Scalar) -> Spec:
    result = promoted(grad, x, built_for=FLOATS)
    require_all_fit(parameters, accumulator(result.dtype))
    return result


@kernel("elu_backward", out=ITERATES)
def elu_backward(
    grad: Tensor, alpha: _Scalar, scale: _Scalar, input_scale: _Scalar, is_result: bool, x: Tensor
) -> Spec:
    require(not is_result or alpha >= 0, lambda: f"an in-place elu has no backward for alpha {alpha}")
    return backward_with_parameters(grad, x, alpha, scale, input_scale)


@kernel("leaky_relu_backward", out=ITERATES)
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: _Scalar, is_result: bool) -> Spec:
    require(not is_result or slope >= 0, lambda: f"an in-place leaky relu has no backward for slope {slope}")
    return backward_with_parameters(x, grad, slope)


@kernel("mish_backward")
def mish_backward(grad: Tensor, x: Tensor) -> Spec:
    result = promoted(grad, x, built_for=FLOATS)
    return into_dtype(result, x.dtype)


@kernel("log_sigmoid_forward", out=None)
def log_sigmoid(x: Tensor) -> tuple[Spec, Spec]:
    require_kernel_for(x, FLOATS)
    return contiguous_like(x), contiguous_like(x)


@kernel("log_sigmoid_forward.output")
def log_sigmoid_out(x: Tensor, *, out: Sequence[Tensor]) -> tuple[Any, ...]:
    result, buffer = log_sigmoid(x)
    return into(out[0], result), into(out[1], buffer, Out(restrides=True))


def _log_sigmoid_gradient(grad: Tensor, x: Tensor, buffer: Tensor) -> Spec:
    return uniform(x, buffer, grad, built_for=FLOATS)


@kernel("log_sigmoid_backward", out=ITERATES_UNCAST._replace(rule=_log_sigmoid_gradient))
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Spec:
    return written_over(like(grad), _log_sigmoid_gradient(grad, x, buffer))


@kernel("_prelu_kernel")
def prelu(x: Tensor, weight: Tensor) -> Spec:
    return written_over(like(x), uniform(x, weight, built_for=FLOATS))


@kernel("_prelu_kernel_backward")
def prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Spec, Spec]:
    result = uniform(x, weight, grad, built_for=FLOATS)
    return result, result


def _randomly_leaky(x: Tensor, noise: Tensor, lower: _Scalar, upper: _Scalar, training: bool, generator: Any) -> Spec:
    require_sizes(noise, x.shape, "noise")
    require_kernel_for(x, FULL_FLOATS | {torch.bfloat16} if training else FLOATS)
    if training:
        require_same_dtype(x, noise)
    return contiguous_like(x) if training else iterate([x], x.dtype)


@kernel("rrelu_with_noise", out=None)
def rrelu(x: Tensor, *args: Any) -> Spec:
    _randomly_leaky(x, *args)
    return contiguous_like(x)


@kernel("rrelu_with_noise.out")
def rrelu_out(x: Tensor, *args: Any, out: Sequence[Tensor]) -> Any:
    result, training = _randomly_leaky(x, *args), args[3]
    return out[0] if training and versions.TORCH < versions.RRELU_RESIZES_OUT else into(out[0], result)


@kernel("rrelu_with_noise_functional")
def rrelu_functional(x: Tensor, noise: Tensor, *args: Any) -> tuple[Spec, Spec]:
    rrelu(x, noise, *args)
    return like(x), like(noise)


@kernel("rrelu_with_noise_backward")
def rrelu_backward(
    grad: Tensor, x: Tensor, noise: Tensor, lower: _Scalar, upper: _Scalar, training: bool, is_result: bool
) -> Spec:
    return promoted(noise, grad) if training else leaky_relu_backward(grad, x, (lower + upper) / 2, is_result)


def _half(x: Tensor, dim: int) -> Spec:
    require_min_ndim(x, 1)
    dim = wrap_dim(dim, x.ndim)
    require(x.shape[dim] % 2 == 0, lambda: f"dim {dim} needs an even size, got {shape(x)}")
    return Spec(with_size(x.shape, dim, x.shape[dim] // 2), x.stride(), x.dtype)


@kernel("glu", out=ITERATES)
def glu(x: Tensor, dim: int) -> Spec:
    return promoted(_half(x, dim), built_for=FLOATS)


@kernel("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Spec:
    require_kernel_for(x, FLOATS)
    require_same_dtype(x, grad)
    require_expandable(grad.shape, _half(x, dim).sizes, "the gradient")
    return contiguous_like(x)


@kernel("glu_jvp")
def glu_tangent(result: Tensor, x: Tensor, tangent: Tensor, dim: int) -> Spec:
    require_same_dtype(result, x, tangent)
    require_kernel_for(x, FULL_FLOATS)
    return like(result)


@kernel("glu_backward_jvp")
def glu_backward_tangent(
    grad_x: Tensor, grad: Tensor, x: Tensor, grad_tangent: Tensor, tangent: Tensor, dim: int
) -> Tensor:
    """The kernel is a formula over public operators. Only the order of their operands decides the layout."""
    (first, second), (first_tangent, second_tangent) = x.chunk(2, dim), tangent.chunk(2, dim)
    gate, first_grad = second.sigmoid(), grad_x.narrow(dim, 0, grad.shape[dim])
    gated, negated = first * gate, second_tangent - second_tangent * gate
    first_result = grad_tangent * gate + first_grad * negated
    second_result = first_result * (first - gated) + first_grad * (
        first_tangent - first_tangent * gate - gated * negated
    )
    return torch.cat([first_result, second_result], dim)
