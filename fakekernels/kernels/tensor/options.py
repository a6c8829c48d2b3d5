"""The options that factories take, and the tensors that follow from them."""

from __future__ import annotations

import torch
from torch import Tensor

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints
from fakekernels.rules.checks import require, require_lengths_not_negative
from fakekernels.rules.results import Defer, Spec, formatted, like, new

DType = torch.dtype | None
Layout = torch.layout | None
Device = torch.device | None
Pin = bool | None
Format = torch.memory_format | None

_PINNED = Defer("pinned memory is not modelled")


def in_format(sizes: Ints, dtype: torch.dtype, memory_format: torch.memory_format) -> Spec:
    fits = memory_format in (torch.contiguous_format, dense.CHANNELS_LAST_FORMATS.get(len(sizes)))
    require(fits, lambda: f"{memory_format} does not fit sizes {list(sizes)}")
    return formatted(sizes, dtype, memory_format)


def like_in(x: Tensor, dtype: DType, memory_format: Format) -> Spec:
    if memory_format is None or memory_format == torch.preserve_format:
        return like(x, dtype)
    return in_format(x.shape, dtype or x.dtype, memory_format)


def like_unless_pinned(x: Tensor, dtype: DType, pin_memory: Pin, memory_format: Format) -> Spec | Defer:
    return _PINNED if pin_memory else like_in(x, dtype, memory_format)


def sized(sizes: Ints, dtype: torch.dtype) -> Spec:
    require_lengths_not_negative(sizes)
    return new(sizes, dtype)


def unless_pinned(result: Spec, pin_memory: Pin) -> Spec | Defer:
    return _PINNED if pin_memory else result
