"""Layouts without gaps, and tests for them. An order lists dims from outermost to innermost."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    at_least_one,
    equals,
    has_unit_example,
    hints,
    is_identical,
    is_less,
    times,
)

_CHANNELS_LAST_ORDERS = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}
CHANNELS_LAST_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def in_order(sizes: Ints, order: Sequence[int], *, zero_counts: bool = False, bare_symbols: bool = False) -> list[Int]:
    """Dense strides. Most kernels step over an empty dim as if it had size 1; some let its zero count.

    With `bare_symbols`, so does a symbolic size that turns out to be 0.
    """
    strides: list[Int] = [1] * len(sizes)
    step: Int = 1
    for position in range(len(order) - 1, 0, -1):
        size = sizes[order[position]]
        step = times(step, size if (zero_counts if type(size) is int else bare_symbols) else at_least_one(size))
        strides[order[position - 1]] = step
    return strides


def row_major(sizes: Ints) -> list[Int]:
    return in_order(sizes, range(len(sizes)))


def transposed_order(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


def column_major(sizes: Ints) -> list[Int]:
    """A batch of matrices as LAPACK wants them."""
    return in_order(sizes, transposed_order(len(sizes)))


def in_format(sizes: Ints, memory_format: torch.memory_format) -> list[Int]:
    if memory_format == torch.contiguous_format:
        return row_major(sizes)
    return in_order(sizes, _CHANNELS_LAST_ORDERS[len(sizes)], zero_counts=True)


def _fills(sizes: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    step = 1
    for dim in reversed(order):
        if sizes[dim] != 1:
            if strides[dim] != step:
                return False
            step *= sizes[dim]
    return True


def is_plain_despite_unit(sizes: Ints, strides: Ints) -> bool:
    """Whether the strides are `row_major`'s own, so that no answer need rest on a size staying 1."""
    return has_unit_example(sizes) and all(map(is_identical, strides, row_major(sizes)))


def is_row_major(sizes: Ints, strides: Ints) -> bool:
    if is_plain_despite_unit(sizes, strides):
        return True
    sizes = hints(sizes)
    return 0 in sizes or _fills(sizes, hints(strides), range(len(sizes)))


def is_always_row_major(sizes: Ints, strides: Ints) -> bool:
    """On the face of its expressions, so that this rests on no premise."""
    step: Int = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if not is_identical(size, 1):
            if not is_identical(stride, step):
                return False
            step = times(step, size)
    return True


def is_column_major(sizes: Ints, strides: Ints) -> bool:
    sizes = hints(sizes)
    return 0 in sizes or _fills(sizes, hints(strides), transposed_order(len(sizes)))


def is_channels_last(sizes: Ints, strides: Ints) -> bool:
    order = _CHANNELS_LAST_ORDERS.get(len(sizes))
    return order is not None and _fills(hints(sizes), hints(strides), order)


def is_in_format(sizes: Ints, strides: Ints, memory_format: torch.memory_format) -> bool:
    if memory_format == torch.contiguous_format:
        return is_row_major(sizes, strides)
    return CHANNELS_LAST_FORMATS.get(len(sizes)) == memory_format and is_channels_last(sizes, strides)


def order_of(strides: Ints) -> list[int]:
    steps = hints(strides)
    return sorted(range(len(steps)), key=lambda dim: -steps[dim])


def is_dense(sizes: Ints, strides: Ints) -> bool:
    """Neither gaps nor overlap, in some order of the dims."""
    sizes, strides = hints(sizes), hints(strides)
    return 0 in sizes or _fills(sizes, strides, order_of(strides))


def reach(sizes: Ints, strides: Ints) -> Int:
    """How many elements of storage lie from the first to the last, if there are any."""
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def may_overlap(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """False where each dim steps beyond all that the inner ones reach."""
    last = 0
    for stride, size in sorted((stride, size) for size, stride in zip(sizes, strides, strict=True) if size > 1):
        if stride <= last:
            return 0 not in sizes
        last += stride * (size - 1)
    return False


def copy_of_dense(sizes: Ints, strides: Ints) -> Ints:
    """The same strides. Symbolic ones are rebuilt from the sizes: they were seen to be dense on their hints only."""
    if all(type(value) is int for value in (*sizes, *strides)) or 0 in hints(sizes):
        return strides
    is_unit = [equals(size, 1) for size in sizes]
    rebuilt = in_order(sizes, [dim for dim in order_of(strides) if not is_unit[dim]])
    return [stride if unit else new for unit, stride, new in zip(is_unit, strides, rebuilt, strict=True)]


def suggested_format(sizes: Ints, strides: Ints) -> torch.memory_format:
    """Channels-last if the strides rise in that order, gaps or not. An ambiguous tensor counts as contiguous."""
    order = _CHANNELS_LAST_ORDERS.get(len(sizes))
    if order is None or is_plain_despite_unit(sizes, strides):
        return torch.contiguous_format
    extents, steps = hints(sizes), hints(strides)
    if steps[1] == 0 or 0 in extents:
        return torch.contiguous_format
    reach, previous = steps[1], 1
    for dim in reversed(order):
        if is_less(strides[dim], strides[previous]) or steps[dim] < reach or (dim == 0 and reach == steps[1]):
            return torch.contiguous_format
        reach, previous = steps[dim] * extents[dim], dim
    return CHANNELS_LAST_FORMATS[len(sizes)]
