"""The layout of one pass of an FFT library. Mirrors `_exec_fft`, which is the same for MKL and cuFFT."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fakekernels.layouts.symbolic import Ints, is_less


def by_falling_stride(dims: Sequence[int], strides: Ints) -> list[int]:
    """Tied dims stay as they stand, as in the insertion sort that C++ uses for so few items."""

    def compare(one: int, other: int) -> int:
        return -1 if is_less(strides[other], strides[one]) else 0

    return sorted(dims, key=functools.cmp_to_key(compare))


def pass_order(strides: Ints, transformed: Sequence[int]) -> list[int]:
    """Outermost the batch dims, by falling input stride; then the transformed dims, as listed."""
    return [*by_falling_stride(_batch_dims(len(strides), transformed), strides), *transformed]


def _batch_dims(ndim: int, transformed: Sequence[int]) -> list[int]:
    """As `std::partition` leaves them: each transformed dim near the front gives way to the last batch dim."""
    count = ndim - len(transformed)
    stragglers = [dim for dim in range(count, ndim) if dim not in transformed]
    return [stragglers.pop() if dim in transformed else dim for dim in range(count)]
