"""The backwards of activations."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.kernels.pointwise.activations import require_approximation
from fakekernels.layouts.symbolic import hint
from fakekernels.rules.checks import require, require_all_fit, require_dtype, require_fits, require_sizes, unchecked
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import COMPLEX, FLOATS, HALVES, INEXACT, REALS, Scalar, accumulator
from fakekernels.rules.elementwise import ITERATES, ITERATES_UNCAST, into_dtype, promoted, uniform, written_over
from fakekernels.rules.results import Defer, Spec, is_contiguous, like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "Activation.cpp", CPU | CUDA)


@kernel("gelu_backward", out=ITERATES)
def gelu_backward(on: Target, grad_output: Tensor, self: Tensor, approximate: str) -> Spec | Defer:
    require_approximation(approximate)
    is_plain = approximate == "none" and self.dtype == torch.float32 and on.onednn and not on.is_cuda
    if is_plain and hint(self.numel()) > 1 and is_contiguous(self):
        require_sizes(grad_output, self.shape, "the gradient")  # oneDNN serves these, and does not broadcast.
        with unchecked(grad_output.dtype in (torch.int8, torch.uint8)):
            require_dtype(grad_output, HALVES | {torch.float32}, "the gradient")
    if grad_output.dtype in (self.dtype, *COMPLEX) or self.is_complex():
        return promoted(on, grad_output, self, built_for=FLOATS)
    return Defer("a mix of real dtypes is not modelled")


@kernel("threshold_backward", out=ITERATES)
def threshold_backward(on: Target, grad_output: Tensor, self: Tensor, threshold: Scalar) -> Spec:
    result = promoted(on, self, grad_output, built_for=REALS)
    require_fits(threshold, accumulator(result.dtype), "threshold")
    return result


def _backward(on: Target, one: Tensor, other: Tensor, *parameters: Scalar) -> Spec:
    result = promoted(on, one, other, built_for=FLOATS)
    require_all_fit(parameters, accumulator(result.dtype))
    return result


@kernel("hardtanh_backward", out=ITERATES)
def hardtanh_backward(on: Target, grad_output: Tensor, self: Tensor, min_val: Scalar, max_val: Scalar) -> Spec:
    return _backward(on, grad_output, self, min_val, max_val)


@kernel("softplus_backward", out=ITERATES)
def softplus_backward(on: Target, grad_output: Tensor, self: Tensor, beta: Scalar, threshold: Scalar) -> Spec:
    return _backward(on, grad_output, self, beta, threshold)


@kernel("hardshrink_backward", out=ITERATES)
def hardshrink_backward(on: Target, grad_out: Tensor, self: Tensor, lambd: Scalar) -> Spec:
    return _backward(on, grad_out, self, lambd)


@kernel("softshrink_backward", out=ITERATES)
def softshrink_backward(on: Target, grad_output: Tensor, self: Tensor, lambd: Scalar) -> Spec:
    return _backward(on, grad_output, self, lambd)


@kernel("elu_backward", out=ITERATES)
def elu_backward(
    on: Target,
    grad_output: Tensor,
    alpha: Scalar,
    scale: Scalar,
    input_scale: Scalar,
    is_result: bool,
    self_or_result: Tensor,
) -> Spec:
    require(not is_result or alpha >= 0, lambda: f"an in-place elu has no backward for alpha {alpha}")
    return _backward(on, grad_output, self_or_result, alpha, scale, input_scale)


@kernel("leaky_relu_backward", out=ITERATES)
def leaky_relu_backward(
    on: Target, grad_output: Tensor, self: Tensor, negative_slope: Scalar, self_is_result: bool
) -> Spec:
    require(
        not self_is_result or negative_slope >= 0,
        lambda: f"an in-place leaky relu has no backward for slope {negative_slope}",
    )
    return _backward(on, self, grad_output, negative_slope)


@kernel("hardsigmoid_backward", "hardswish_backward", out=ITERATES)
def hardsigmoid_backward(on: Target, grad_output: Tensor, self: Tensor) -> Spec:
    return promoted(on, grad_output, self, built_for=FLOATS)


@kernel("silu_backward", out=ITERATES)
def silu_backward(on: Target, grad_output: Tensor, self: Tensor) -> Spec:
    return promoted(on, grad_output, self, built_for=on.either(cpu=INEXACT, cuda=FLOATS))


@kernel("sigmoid_backward", "tanh_backward", out=ITERATES, source="BinaryOps.cpp")
def sigmoid_backward(on: Target, grad_output: Tensor, output: Tensor) -> Spec:
    return promoted(on, grad_output, output, built_for=INEXACT)


@kernel("logit_backward", out=ITERATES, source="BinaryOps.cpp")
def logit_backward(on: Target, grad_output: Tensor, self: Tensor, eps: float | None) -> Spec:
    return promoted(on, grad_output, self, built_for=FLOATS)


@kernel("mish_backward")
def mish_backward(on: Target, grad_output: Tensor, self: Tensor) -> Spec:
    result = promoted(on, grad_output, self, built_for=FLOATS)
    return into_dtype(result, self.dtype)


def _log_sigmoid_backward_out(on: Target, grad_output: Tensor, self: Tensor, buffer: Tensor) -> Spec:
    return uniform(self, *on.either(cpu=[buffer], cuda=[]), grad_output, built_for=FLOATS)


@kernel("log_sigmoid_backward", out=ITERATES_UNCAST._replace(rule=_log_sigmoid_backward_out))
def log_sigmoid_backward(on: Target, grad_output: Tensor, self: Tensor, buffer: Tensor) -> Spec:
    return written_over(like(grad_output), _log_sigmoid_backward_out(on, grad_output, self, buffer))


@kernel("_prelu_kernel_backward")
def prelu_kernel_backward(on: Target, grad_output: Tensor, self: Tensor, weight: Tensor) -> tuple[Spec, Spec]:
    result = uniform(self, weight, grad_output, built_for=FLOATS)
    return result, result


@kernel("rrelu_with_noise_backward")
def rrelu_with_noise_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    self_is_result: bool,
) -> Spec:
    if training:
        return promoted(on, noise, grad_output)
    return leaky_relu_backward(on, grad_output, self, (lower + upper) / 2, self_is_result)
