"""Max unpooling."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.kernels.nn.windows import per_dim, require_batch_of
from fakekernels.layouts.symbolic import Ints, is_empty
from fakekernels.rules.checks import (
    require_dtype,
    require_kernel_for,
    require_length,
    require_lengths_not_negative,
    require_of_device,
    require_sizes,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, REALS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, is_contiguous, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "MaxUnpooling.cpp", CPU | CUDA)


def _unpooled_sizes(on: Target, x: Tensor, indices: Tensor, sizes: Ints, ndim: int) -> Ints:
    require_dtype(indices, {torch.int64}, "indices")
    require_length(sizes, [ndim], "output_size")
    require_batch_of(x, ndim)
    require_sizes(indices, x.shape, "indices")
    require_lengths_not_negative(sizes)
    result = [*x.shape[:-ndim], *sizes]
    if not is_empty(result):
        require_kernel_for(x, on.either(cpu=FLOATS, cuda=REALS))
    return result


@kernel("max_unpool2d", out=None)
def max_unpool2d(on: Target, self: Tensor, indices: Tensor, output_size: Ints) -> Spec:
    sizes = _unpooled_sizes(on, self, indices, output_size, 2)
    return new(sizes, self.dtype) if on.is_cuda else suggested_like(self, sizes)


@kernel("max_unpool2d.out")
def max_unpool2d_out(
    on: Target, self: Tensor, indices: Tensor, output_size: Ints, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    is_usable = not on.is_cuda or is_contiguous(out[0])
    require_of_device(is_usable, lambda: f"the out tensor must be contiguous, got strides {out[0].stride()}")
    policy = Out(restrides=self.ndim == on.either(cpu=4, cuda=3))
    return into(out[0], max_unpool2d(on, self, indices, output_size), policy)


@kernel("max_unpool3d", out=Out(must_be_contiguous=True))
def max_unpool3d(on: Target, self: Tensor, indices: Tensor, output_size: Ints, stride: Ints, padding: Ints) -> Spec:
    require_length(stride, [3], "stride")
    require_length(padding, [3], "padding")
    per_dim(stride, 3, "stride", 1)
    return new(_unpooled_sizes(on, self, indices, output_size, 3), self.dtype)
