"""Padding and its backwards."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.nn.windows import require_batch_of
from fakekernels.layouts.premises import is_known
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    example_of,
    hints,
    is_empty,
    is_identical,
    is_unbacked,
    same,
    surely,
    without_idle_max,
)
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
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import INEXACT, NUMBERS
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Defer, Resized, Spec, contiguous_like, like, new, suggested_like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ReflectionPad.cpp, ReplicationPadding.cpp", CPU | CUDA)


def _padded_sizes(x: Tensor, padding: Ints) -> list[Int]:
    """The padding lists the last dim first."""
    sizes = list(x.shape)
    for position in range(len(padding) // 2):
        sizes[-1 - position] = sizes[-1 - position] + (padding[2 * position] + padding[2 * position + 1])
    return sizes


def _crops(pad: Ints, at: int) -> bool:
    """Torch cannot tell that the larger half of a padding is not negative."""
    total = pad[at] + pad[at ^ 1]
    is_halved = type(total) is not int and is_identical(pad[at ^ 1], total // 2) and is_known(total >= 0)
    return not is_halved and surely(pad[at] < 0)


@kernel("constant_pad_nd", source="PadNd.cpp")
def constant_pad_nd(on: Target, self: Tensor, pad: Ints, value: complex) -> Spec | Defer:
    is_paired = len(pad) % 2 == 0 and len(pad) <= 2 * self.ndim
    require(is_paired, lambda: f"needs a pair of paddings for at most {self.ndim} dims, got {list(pad)}")
    if any(map(is_unbacked, pad)):
        return Defer("data decides whether it pads or crops")
    cropped = _padded_sizes(self, [amount if _crops(pad, at) else 0 for at, amount in enumerate(pad)])
    for position in range(len(pad) // 2):
        require(cropped[-1 - position] >= 0, lambda: f"padding {list(pad)} crops more than {shape(self)} holds")
    result = suggested_like(self, list(map(without_idle_max, _padded_sizes(self, pad))))
    # With nothing to fill, the kernel clones. In the usual case that is the same, and so no premise.
    is_usual = any(type(amount) is not int for amount in pad) and fits(value, self.dtype) and _is_plainly_laid_out(self)
    if not is_usual and not any(surely(amount > 0) for amount in pad):
        return like(Spec(cropped, self.stride(), self.dtype))
    require_fill(on, value, self.dtype, result.sizes)
    return result


def _is_plainly_laid_out(x: Tensor) -> bool:
    return hints(x.stride()) == hints(suggested_like(x).strides) and min(hints(x.shape)) > 1


def _edge_padded(on: Target, x: Tensor, padding: Ints, ndim: int, reflects: bool) -> list[Int]:
    require_length(padding, [2 * ndim], "padding")
    require_batch_of(x, ndim)
    sizes = _padded_sizes(x, padding)
    for position, amount in enumerate(padding if reflects else ()):
        require(amount < x.shape[-1 - position // 2], lambda: f"cannot reflect {list(padding)} within {shape(x)}")
    since = versions.REFLECTION_REFUSES_EMPTY_RESULTS if reflects else versions.REPLICATION_REFUSES_EMPTY_RESULTS
    least = 1 if since <= on.release else 0
    for is_left in (*(size >= least for size in sizes[-ndim:]), sum(sizes[-ndim:]) >= 1):
        require(is_left, lambda: f"padding {list(padding)} leaves nothing of {shape(x)}")
    return sizes


def _backward_checks_channels(on: Target, ndim: int, reflects: bool) -> bool:
    if reflects:
        return on.release >= versions.REFLECTION_BACKWARD_CHECKS_CHANNELS
    return ndim == 3 or on.release >= versions.REPLICATION_BACKWARD_CHECKS_CHANNELS


def _register(op: str, backward_op: str, *, ndim: int, reflects: bool) -> None:
    def layout(on: Target, x: Tensor, sizes: Ints) -> Spec:
        return new(sizes, x.dtype) if ndim == 1 or on.is_cuda else suggested_like(x, sizes)

    @kernel(op, out=None)
    def forward(on: Target, self: Tensor, padding: Ints) -> Spec:
        sizes = _edge_padded(on, self, padding, ndim, reflects)
        if not ((on.is_cuda or (reflects and ndim == 3)) and is_empty(self.shape)):
            require_kernel_for(self, NUMBERS)
        return layout(on, self, sizes)

    @kernel(f"{op}.out")
    def forward_out(on: Target, self: Tensor, padding: Ints, *, out: Sequence[Tensor]) -> Tensor | Resized:
        keeps_strides = on.is_cuda or ndim == 1 or (reflects and self.ndim == 3)
        return into(out[0], forward(on, self, padding), Out(restrides=not keeps_strides))

    @kernel(backward_op, out=None)
    def backward(on: Target, grad_output: Tensor, self: Tensor, padding: Ints) -> Spec:
        require_length(padding, [2 * ndim], "padding")
        reflects_planes = reflects and ndim == 2
        if on.is_cuda and reflects_planes and is_empty(self.shape):
            return contiguous_like(self)
        with unchecked(not reflects_planes and example_of(self.numel()) == 0):
            require_same_dtype(self, grad_output)
        if reflects_planes or not is_empty(self.shape):
            require_kernel_for(self, INEXACT)
        with unchecked():
            require_ndim(self, (ndim + 1, ndim + 2))
        if not reflects and ndim >= (2 if on.release >= versions.REPLICATION_BACKWARD_CHECKS_IMAGES else 3):
            require_batch_of(self, ndim)
        if _backward_checks_channels(on, ndim, reflects) and grad_output.ndim == self.ndim:
            channels = grad_output.shape[-ndim - 1], self.shape[-ndim - 1]
            require(same(*channels), lambda: f"the channels differ in {shape(grad_output)}")
        with unchecked():
            require_sizes(grad_output, _padded_sizes(self, padding), "the gradient")
        return layout(on, self, self.shape)

    @kernel(f"{backward_op}.grad_input")
    def backward_out(
        on: Target, grad_output: Tensor, self: Tensor, padding: Ints, *, out: Sequence[Tensor]
    ) -> Tensor | Resized:
        keeps_strides = on.is_cuda or ndim == 1 or (is_empty(self.shape) and ndim == 3 and reflects)
        return into(out[0], backward(on, grad_output, self, padding), Out(restrides=not keeps_strides))


_register("reflection_pad1d", "reflection_pad1d_backward", ndim=1, reflects=True)
_register("reflection_pad2d", "reflection_pad2d_backward", ndim=2, reflects=True)
_register("reflection_pad3d", "reflection_pad3d_backward", ndim=3, reflects=True)
_register("replication_pad1d", "replication_pad1d_backward", ndim=1, reflects=False)
_register("replication_pad2d", "replication_pad2d_backward", ndim=2, reflects=False)
_register("replication_pad3d", "replication_pad3d_backward", ndim=3, reflects=False)
