"""Views. Mirrors TensorShape.cpp. Sizes that depend on data go to stock, which knows how far to trust them."""

from __future__ import annotations

from torch import Tensor

from fakekernels.kernels.define import kernel
from fakekernels.kernels.require import insist, require, shape
from fakekernels.kernels.spec import STOCK, Spec, View, new
from fakekernels.layouts.symbolic import (
    Ints,
    any_unbacked,
    cancelled,
    equals,
    hint,
    is_identical,
    product,
    same,
    times,
    with_size,
)
from fakekernels.layouts.view import view_strides


def _inferred(x: Tensor, sizes: Ints) -> Ints:
    """The sizes with a -1 worked out."""
    unknown = [dim for dim, size in enumerate(sizes) if hint(size) < 0]
    is_valid = len(unknown) <= 1 and all(hint(sizes[dim]) == -1 for dim in unknown)
    require(is_valid, lambda: f"sizes may hold one -1 and no other negative, got {list(sizes)}")
    remaining, known = cancelled(x.shape, [size for dim, size in enumerate(sizes) if dim not in unknown])
    count, divisor = product(remaining), product(known)

    def message() -> str:
        return f"shape {list(sizes)} is invalid for input of size {x.numel()}"

    if not unknown:
        insist(same(count, divisor), message)
        return sizes
    require(hint(divisor) != 0, message)
    if is_identical(divisor, 1):
        return with_size(sizes, unknown[0], count)
    insist(count % divisor == 0, message)
    return with_size(sizes, unknown[0], count // divisor)


@kernel("view", "_unsafe_view", out=None)
def view(x: Tensor, sizes: Ints) -> View:
    old_sizes, strides = x.shape, x.stride()
    if any_unbacked(*old_sizes, *strides, *sizes):
        return STOCK
    sizes = _inferred(x, sizes)
    new_strides = view_strides(old_sizes, strides, sizes)
    if new_strides is None:
        raise RuntimeError(f"cannot view {shape(x)} with strides {strides} as {list(sizes)}; use reshape, which copies")
    return View(x, sizes, new_strides, x.storage_offset())


@kernel("view_copy")
def view_copy(x: Tensor, sizes: Ints) -> Spec:
    return STOCK if any_unbacked(*x.shape, *sizes) else new(_inferred(x, sizes), x.dtype)


@kernel("expand")
def expand(x: Tensor, target: Ints, implicit: bool) -> View:
    old_sizes, old_strides = x.shape, x.stride()
    added = len(target) - len(old_sizes)
    if any_unbacked(*old_sizes, *target):
        return STOCK

    def message() -> str:
        return f"cannot expand {shape(x)} to {list(target)}"

    require(added >= 0, message)
    sizes, strides = list(target), [0] * len(target)
    for dim in reversed(range(len(target))):
        size = old_sizes[dim - added] if dim >= added else 1
        if dim >= added and equals(target[dim], -1):
            sizes[dim] = size
        require(hint(sizes[dim]) >= 0, message)
        if not old_sizes or (equals(size, 1) and not equals(sizes[dim], 1)):
            continue
        insist(same(size, sizes[dim]), message)
        strides[dim] = old_strides[dim - added] if dim >= added else times(sizes[dim + 1], strides[dim + 1])
    return View(x, sizes, strides, x.storage_offset())


@kernel("_reshape_alias")
def reshape_alias(x: Tensor, sizes: Ints, strides: Ints) -> View:
    return View(x, sizes, strides, x.storage_offset())
