"""Which aten overloads a check has reached."""

from __future__ import annotations

import torch

from fakekernels.check.model.tally import Tally
from fakekernels.check.sweep.selection import aten_overloads
from fakekernels.compat import dispatch_key_for_device
from fakekernels.schemas import find_overload, has_kernel


def reach(tally: Tally, device: str) -> tuple[list[str], list[str]]:
    """Of the overloads with a kernel for the device: those that ran for real in a checked call, and the others."""
    key = dispatch_key_for_device(torch.device(device).type)
    names = [name for name in aten_overloads() if has_kernel(find_overload(name), key)]
    return [name for name in names if tally.accepted[name]], [name for name in names if not tally.accepted[name]]
