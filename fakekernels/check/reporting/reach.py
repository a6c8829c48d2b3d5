"""Which aten overloads exist, and which of them a check has reached."""

from __future__ import annotations

import functools

import torch

from fakekernels.check.model.findings import Tally
from fakekernels.schemas import dotted, find_overload, has_kernel, is_composite


@functools.cache
def aten_overloads() -> tuple[str, ...]:
    """The overloads that can have a fake kernel of their own."""
    names = (dotted(name) for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    return tuple(sorted(name for name in names if not is_composite(find_overload(name))))


def reach(tally: Tally, device: str) -> tuple[list[str], list[str]]:
    """Of the overloads with a kernel for the device: those that ran for real in a checked call, and the others."""
    key = torch.device(device).type.upper()
    names = [name for name in aten_overloads() if has_kernel(find_overload(name), key)]
    return [name for name in names if tally.accepted[name]], [name for name in names if not tally.accepted[name]]
