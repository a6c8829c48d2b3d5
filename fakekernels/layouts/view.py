"""The strides of a view with other sizes. Mirrors `computeStride` in TensorUtils.cpp."""

from __future__ import annotations

from collections.abc import Iterator

from fakekernels.layouts.dense import is_always_row_major, row_major
from fakekernels.layouts.symbolic import Int, Ints, equals, hint, hints, is_empty, is_identical, times


def view_strides(sizes: Ints, strides: Ints, new_sizes: Ints) -> Ints | None:
    """None if the elements cannot be reached without a copy. Both sizes hold equally many."""
    if not sizes:
        return [1] * len(new_sizes)
    if is_empty(sizes):
        return strides if hints(sizes) == hints(new_sizes) else row_major(new_sizes)
    if is_identical(strides[-1], 1) and is_always_row_major(sizes, strides):  # Whichever sizes are 1.
        return row_major(new_sizes)
    new_strides: list[Int] = [0] * len(new_sizes)
    dim = len(new_sizes) - 1
    for run_length, step in _runs(sizes, strides):
        covered: Int = 1
        while dim >= 0 and (hint(covered) < hint(run_length) or equals(new_sizes[dim], 1)):
            new_strides[dim] = times(covered, step)
            covered = times(covered, new_sizes[dim])
            dim -= 1
        if not equals(covered, run_length):
            return None
    return new_strides if dim == -1 else None


def _runs(sizes: Ints, strides: Ints) -> Iterator[tuple[Int, Int]]:
    """The stretches of evenly spaced elements, innermost first, each as its length and step."""
    length: Int = 1
    step = strides[-1]
    for dim in range(len(sizes) - 1, 0, -1):
        length = times(length, sizes[dim])
        if not equals(sizes[dim - 1], 1) and not equals(strides[dim - 1], times(length, step)):
            yield length, step
            length, step = 1, strides[dim - 1]
    yield times(length, sizes[0]), step
