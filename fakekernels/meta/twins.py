"""A meta tensor as a fake one on a device, and back. The two share their storage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import DisableTorchDispatch, set_conj, set_neg, wrap_meta


def have_twins(tensors: Sequence[Tensor]) -> bool:
    """Whether these are plain meta tensors, perhaps beside CPU scalars."""
    is_plain = all(type(x) in (Tensor, torch.nn.Parameter) and x.layout is torch.strided for x in tensors)
    return is_plain and any(x.is_meta for x in tensors) and all(x.is_meta or (x.is_cpu and not x.ndim) for x in tensors)


def meta_of(x: Tensor) -> Tensor:
    with DisableTorchDispatch():
        meta = torch.empty(0, dtype=x.dtype, device="meta")
        meta.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
    set_conj(meta, x.is_conj())
    set_neg(meta, x.is_neg())
    return meta


def twin_of(x: Tensor, mode: Any, device: torch.device) -> Tensor:
    """A CPU scalar stays on the CPU."""
    if x.is_meta:
        return wrap_meta(mode, meta_of(x), device)
    return wrap_meta(mode, torch.empty((), dtype=x.dtype, device="meta"), x.device)
