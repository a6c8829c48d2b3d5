"""The options of a check."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

import torch

from fakekernels import dry_cuda, evidence, target


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def judge_of(device_type: str) -> str:
    """What stands for the real kernels of that device in this process."""
    return evidence.DRY_RUN if device_type == "cuda" and dry_cuda.is_active() else evidence.REAL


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

    @property
    def label(self) -> str:
        is_dry = judge_of(self.device_type) == evidence.DRY_RUN
        return f"a dry run of CUDA as capability {dry_cuda.capability()}" if is_dry else self.device
