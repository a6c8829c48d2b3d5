"""Has the allocator keep its history, and leaves that in a folder at exit, for `--memory-report`."""

from __future__ import annotations

import atexit
import os
import pickle

import torch

from . import standins

MOST_EVENTS = 200_000  # Of each device. Older ones are dropped.


def record_into(folder: str) -> None:
    torch.cuda._lazy_call(lambda: torch.cuda.memory._record_memory_history("all", "alloc", "python", MOST_EVENTS))
    atexit.register(_save, folder)


def _save(folder: str) -> None:
    if not torch.cuda.is_initialized() or not os.path.isdir(folder):
        return
    devices = map(standins.device, range(standins.machine().devices))
    peaks = [(each.most_allocated, each.most_used, each.times_out_of_memory) for each in devices]
    path = os.path.join(folder, str(os.getpid()))
    with open(f"{path}.part", "wb") as file:
        pickle.dump((peaks, torch.cuda.memory._snapshot()), file)
    os.replace(f"{path}.part", f"{path}.pickle")
