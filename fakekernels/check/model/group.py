"""The process group of the collectives that the checker makes. It moves no data, and opens no socket."""

from __future__ import annotations

import importlib

import torch.distributed as dist

from fakekernels import compat

DEFAULT_GROUP, RANKS = "0", 2
NAMESPACES = ("_c10d_functional.", "_dtensor.")
AS_SOURCE = f"""import torch.distributed.tensor
from {compat.FAKE_GROUP} import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size={RANKS})
"""


def join_fake_group() -> None:
    importlib.import_module(compat.DTENSOR)  # It registers torch's own fakes.
    if not dist.is_initialized():
        dist.init_process_group("fake", store=compat.FakeStore(), rank=0, world_size=RANKS)
