"""Padding and its backwards. Mirrors PadNd.cpp, ReflectionPad.cpp and ReplicationPadding.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.windows import require_batch_of
from fakekernels.layouts.symbolic import Int, Ints, hints, is_empty, is_unbacked, surely
from fakekernels.rules.checks import (
    fits,
    require,
    require_fill,
    require_kernel_for,
    require_length,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import INEXACT, NUMBERS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import (
    STOCK,
    Spec,
    like,
    new,
    suggested_like,
)


def _padded_sizes(x: Tensor, padding: Ints) -> list[Int]:
    """The padding lists the last dim first."""
    sizes = list(x.shape)
    for position in range(len(padding) // 2):
        sizes[-1 - position] = sizes[-1 - position] + (padding[2 * position] + padding[2 * position + 1])
    return sizes


@kernel("constant_pad_nd")
def constant_pad(x: Tensor, padding: Ints, value: Any) -> Spec:
    is_paired = len(padding) % 2 == 0 and len(padding) <= 2 * x.ndim
    require(is_paired, lambda: f"needs a pair of paddings for at most {x.ndim} dims, got {list(padding)}")
    if any(map(is_unbacked, padding)):
        return STOCK
    cropped = _padded_sizes(x, [amount if surely(amount < 0) else 0 for amount in padding])
    for position in range(len(padding) // 2):
        require(cropped[-1 - position] >= 0, lambda: f"padding {list(padding)} crops more than {shape(x)} holds")
    result = suggested_like(x, _padded_sizes(x, padding))
    # With nothing to fill, the kernel clones. In the usual case that is the same, and so no premise.
    is_usual = any(type(amount) is not int for amount in padding) and fits(value, x.dtype) and _is_plainly_laid_out(x)
    if not is_usual and not any(surely(amount > 0) for amount in padding):
        return like(Spec(cropped, x.stride(), x.dtype))
    require_fill(value, x.dtype, result.sizes)
    return result


def _is_plainly_laid_out(x: Tensor) -> bool:
    return hints(x.stride()) == hints(suggested_like(x).strides) and min(hints(x.shape)) > 1


def _edge_padded(x: Tensor, padding: Ints, ndim: int, reflects: bool) -> list[Int]:
    require_length(padding, [2 * ndim], "padding")
    require_batch_of(x, ndim)
    sizes = _padded_sizes(x, padding)
    for position, amount in enumerate(padding if reflects else ()):
        require(amount < x.shape[-1 - position // 2], lambda: f"cannot reflect {list(padding)} within {shape(x)}")
    since = versions.REFLECTION_REFUSES_EMPTY_RESULTS if reflects else versions.REPLICATION_REFUSES_EMPTY_RESULTS
    least = 1 if since <= versions.TORCH else 0
    for is_left in (*(size >= least for size in sizes[-ndim:]), sum(sizes[-ndim:]) >= 1):
        require(is_left, lambda: f"padding {list(padding)} leaves nothing of {shape(x)}")
    return sizes


def _register(mode: str, ndim: int) -> None:
    reflects = mode == "reflection"

    def layout(x: Tensor, sizes: Ints) -> Spec:
        return new(sizes, x.dtype) if ndim == 1 else suggested_like(x, sizes)

    @kernel(f"{mode}_pad{ndim}d", out=None)
    def forward(x: Tensor, padding: Ints) -> Spec:
        sizes = _edge_padded(x, padding, ndim, reflects)
        if not (reflects and ndim == 3 and is_empty(x.shape)):
            require_kernel_for(x, NUMBERS)
        return layout(x, sizes)

    @kernel(f"{mode}_pad{ndim}d.out")
    def forward_out(x: Tensor, padding: Ints, *, out: Sequence[Tensor]) -> Any:
        keeps_strides = ndim == 1 or (reflects and x.ndim == 3)
        return into(out[0], forward(x, padding), Out(restrides=not keeps_strides))

    @kernel(f"{mode}_pad{ndim}d_backward", out=None)
    def backward(grad: Tensor, x: Tensor, padding: Ints) -> Spec:
        require_length(padding, [2 * ndim], "padding")
        require_ndim(x, (ndim + 1, ndim + 2))
        if not reflects and ndim >= (2 if versions.TORCH >= versions.REPLICATION_BACKWARD_CHECKS_IMAGES else 3):
            require_batch_of(x, ndim)
        require_sizes(grad, _padded_sizes(x, padding), "the gradient")
        require_same_dtype(x, grad)
        if (reflects and ndim == 2) or not is_empty(x.shape):
            require_kernel_for(x, INEXACT)
        return layout(x, x.shape)

    @kernel(f"{mode}_pad{ndim}d_backward.grad_input")
    def backward_out(grad: Tensor, x: Tensor, padding: Ints, *, out: Sequence[Tensor]) -> Any:
        keeps_strides = ndim == 1 or (is_empty(x.shape) and ndim == 3 and reflects)
        return into(out[0], backward(grad, x, padding), Out(restrides=not keeps_strides))


for _mode in ("reflection", "replication"):
    for _ndim in (1, 2, 3):
        _register(_mode, _ndim)
