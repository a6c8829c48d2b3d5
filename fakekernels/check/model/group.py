"""The process group of the collectives that the checker makes. It moves no data, and opens no socket."""

from __future__ import annotations

import importlib

import torch
import torch.distributed as dist

from fakekernels import compat
from fakekernels.dry_cuda import state

DEFAULT_GROUP, RANKS = "0", 2
NAMESPACES = ("_c10d_functional.", "_dtensor.")
AS_SOURCE = f"""import torch.distributed.tensor
from {compat.FAKE_GROUP} import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size={RANKS})
"""


def ranks() -> int:
    machine = state.machine()
    return (machine and machine.world_size) or RANKS


def join_fake_group() -> None:
    """With `--world-size`, it is NCCL's, over the dry run's stand-in."""
    importlib.import_module(compat.DTENSOR)  # It registers torch's own fakes.
    if dist.is_initialized():
        return
    if (machine := state.machine()) and machine.world_size:
        dist.init_process_group("nccl", device_id=torch.device("cuda", 0))  # Where the samples are.
    else:
        dist.init_process_group("fake", store=compat.FakeStore(), rank=0, world_size=RANKS)
