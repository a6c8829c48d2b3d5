"""The options of a check."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

import torch

from fakekernels import target


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    stock: bool = False
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    dynamic: bool = False
    seed: int = 0
    rounds: int = 4  # How often each overload is tried in each layout variant and each error probe.
    jobs: int = field(default_factory=usable_cores)
    timeout: float = 30.0
    record: bool = False  # Keep each call with its real outcome.

    @property
    def device_type(self) -> str:
        return target.device_type(torch.device(self.device))
