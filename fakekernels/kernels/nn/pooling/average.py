"""Average pooling with a fixed window."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.pooling.maximum import pooled_sizes, require_gradient, require_poolable
from fakekernels.kernels.nn.windows import per_dim
from fakekernels.layouts.symbolic import Int, Ints
from fakekernels.rules.checks import require, require_kernel_for, require_same_dtype, require_sizes, shape
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, FULL_FLOATS
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec, contiguous_like, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "AveragePool*.cpp, Pool.h", CPU | CUDA)


_RESTRIDES = Out(restrides_channels_last=True)
_PLANE_DTYPES = FLOATS | {torch.int64}
_VOLUME_DTYPES = FULL_FLOATS | {torch.int64}


def _averaged_sizes(x: Tensor, ndim: int, widths: Ints, steps: Ints, padding: Ints, ceil: bool, divisor: Int) -> Ints:
    require(divisor != 0, lambda: "divisor_override cannot be 0")
    return pooled_sizes(x, ndim, widths, steps, padding, [1], ceil)


@kernel("avg_pool2d", devices=CPU)
@kernel("avg_pool2d", devices=CUDA, out=_RESTRIDES)
def avg_pool2d(
    on: Target,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    sizes = _averaged_sizes(self, 2, kernel_size, stride, padding, ceil_mode, divisor_override)
    require_poolable(on, self, _PLANE_DTYPES)
    return suggested_like(self, sizes)


@kernel("avg_pool2d_backward", devices=CPU)
@kernel("avg_pool2d_backward", devices=CUDA, out=_RESTRIDES)
def avg_pool2d_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    if not on.is_cuda:
        require_same_dtype(self, grad_output)
    sizes = avg_pool2d(on, self, *window).sizes
    if on.release >= versions.AVG_POOL_BACKWARD_CHECKS_BATCH:
        require_sizes(grad_output, sizes, "the gradient")
    require_gradient(grad_output, self, sizes)
    return suggested_like(self)


@kernel("avg_pool3d")
def avg_pool3d(
    on: Target,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    sizes = _averaged_sizes(self, 3, kernel_size, stride, padding, ceil_mode, divisor_override)
    require_kernel_for(self, on.either(cpu=_VOLUME_DTYPES, cuda=FLOATS))
    for size, width in zip(self.shape[-3:], per_dim(kernel_size, 3, "kernel_size", 1), strict=True):
        require(size >= width, lambda: f"a window of {list(kernel_size)} is larger than {shape(self)}")
    return new(sizes, self.dtype)


@kernel("avg_pool3d_backward")
def avg_pool3d_backward(
    on: Target,
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Spec:
    sizes = _averaged_sizes(self, 3, kernel_size, stride, padding, ceil_mode, divisor_override)
    require_gradient(grad_output, self, sizes)
    require_kernel_for(self, on.either(cpu=_VOLUME_DTYPES, cuda=FLOATS))
    return contiguous_like(self)
