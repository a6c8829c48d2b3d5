"""The layout that TensorIterator gives to an output it allocates. Mirrors TensorIterator.cpp and ExpandUtils.cpp."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, Ints, examples, has_unit_example, hints, is_less, steps_down

Operand = tuple[Ints, Ints]  # Sizes and strides. A Python number is an operand with no dims.


def elementwise(sizes: Ints, operands: Sequence[Operand]) -> Ints:
    """Strides for the broadcast `sizes`. Earlier operands have the first say."""
    ndim = len(sizes)
    if ndim < 2:
        return [1] * ndim
    if has_unit_example(sizes) and _stays_row_major(sizes, operands):
        return dense.row_major(sizes)
    extents = hints(sizes)
    shown = [(hints(own_sizes), hints(strides)) for own_sizes, strides in operands]
    are_alike = all(own_sizes == extents for own_sizes, _ in shown)
    # Where they broadcast, only a dim of size 0 or 1 could be voted out of its place.
    if (are_alike or min(extents) > 1) and all(dense.is_row_major(*example) for example in shown):
        return dense.row_major(sizes)
    if are_alike:
        if ndim == 4 and all(dense.is_channels_last(*example) for example in shown):
            return dense.in_format(sizes, torch.channels_last)
        if all(example == shown[0] for example in shown) and dense.is_dense(*shown[0]):
            return dense.copy_of_dense(sizes, operands[0][1])
    votes = [
        expanded_strides(own_sizes, strides, extents)
        for (own_sizes, _), (_, strides) in zip(shown, operands, strict=True)
        if own_sizes
    ]
    order = _order_by_vote(sizes, votes)
    return dense.in_order(sizes, order, zero_counts=order != list(range(ndim)))


def _stays_row_major(sizes: Ints, operands: Sequence[Operand]) -> bool:
    """Operands whose strides fall make a row-major result at any size. The example shows where its size-1 dims go."""
    if not all(steps_down(*operand) for operand in operands):
        return False
    extents = examples(sizes)
    return elementwise(extents, [(examples(one), examples(other)) for one, other in operands]) == dense.row_major(
        extents
    )


def preserved(sizes: Ints, strides: Ints) -> Ints:
    """`torch.preserve_format`: a dense tensor's own strides, and otherwise a dense layout in the same order."""
    if dense.is_plain_despite_unit(sizes, strides):
        return strides
    if dense.is_dense(sizes, strides):
        return dense.copy_of_dense(sizes, strides)
    return dense.in_order(sizes, _order_by_vote(sizes, [strides]))


def expanded_strides(sizes: Ints, strides: Ints, target: Ints) -> list[Int]:
    """Zero for each dim that broadcasting to `target` adds or widens."""
    missing = len(target) - len(sizes)
    own = zip(hints(sizes), strides, hints(target[missing:]), strict=True)
    return [0] * missing + [0 if size == 1 and extent != 1 else stride for size, stride, extent in own]


def _order_by_vote(sizes: Ints, votes: Sequence[Ints]) -> list[int]:
    """An insertion sort. The comparison is not transitive, so no other sort gives the same order."""
    shown = [hints(strides) for strides in votes]

    def belongs_outside(inner: int, outer: int) -> bool | None:
        for strides, steps in zip(votes, shown, strict=True):
            if steps[inner] and steps[outer]:
                if is_less(strides[inner], strides[outer]):
                    return False
                if is_less(strides[outer], strides[inner]) or is_less(sizes[outer], sizes[inner]):
                    return True
        return None

    inside_out = list(range(len(sizes)))[::-1]
    for start in range(1, len(inside_out)):
        moving = start
        for position in range(start - 1, -1, -1):
            swap = belongs_outside(inside_out[position], inside_out[moving])
            if swap:
                inside_out[position], inside_out[moving] = inside_out[moving], inside_out[position]
                moving = position
            elif swap is not None:
                break
    return inside_out[::-1]
