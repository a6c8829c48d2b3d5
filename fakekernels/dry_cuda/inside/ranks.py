"""Lets a process be one rank of many, with no peer and no socket."""

from __future__ import annotations

import atexit
import ctypes
import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from . import standins

_NCCL_ID = re.compile(r"/cuda/|nccl", re.IGNORECASE)
_NCCL_ID_BYTES = 128


def install() -> None:
    if not dist.is_available():
        return
    from . import peers

    c10d = dist.distributed_c10d
    c10d._new_process_group_helper = _with_group_size(c10d._new_process_group_helper)
    if split := getattr(dist.ProcessGroup, "split_group", None):

        def split_group(parent: Any, ranks: list[int], *args: Any, **kwargs: Any) -> Any:
            ctypes.CDLL(None).dry_cuda_set_next_group_size(len(ranks))
            return split(parent, ranks, *args, **kwargs)

        dist.ProcessGroup.split_group = split_group  # type: ignore[method-assign,assignment]
    peers.mirror_objects()
    if standins.machine().world_size:
        lone = _lone_store()
        for module in (dist, sys.modules["torch.distributed.rendezvous"]):
            vars(module).update(TCPStore=lone, FileStore=lone)
        # NCCL's threads ask the store, which must not happen while Python shuts down.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())


def _with_group_size(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def create_group(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(create).bind(*args, **kwargs)
        ctypes.CDLL(None).dry_cuda_set_next_group_size(call.arguments["group_size"])
        if standins.machine().world_size and "gloo" in (backend := call.arguments["backend"]):
            from . import gloo

            gloo.install()  # The real one would wait for its peers to connect.
            pairs = "cpu:gloo,cuda:gloo" if backend == "gloo" else backend
            call.arguments["backend"] = dist.Backend(pairs.replace("cuda:gloo", "cuda:nccl").replace("gloo", "fake"))
            call.arguments["device_id"] = None  # With one, subgroups are split off, which torch 2.11's fake cannot be.
        return create(*call.args, **call.kwargs)

    return create_group


def _lone_store() -> type:
    values: dict[str, bytes] = {}
    stores = []  # Torch's C++ does not keep the Python object alive.

    class LoneStore(dist.Store):
        """Every peer has done whatever this rank has."""

        def __init__(self, host_name: str = "", port: int = 0, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            self.host, self.port, self.libuvBackend = host_name, port, True
            stores.append(self)

        def set(self, key: str, value: str | bytes) -> None:
            values[key] = value.encode() if isinstance(value, str) else value

        def get(self, key: str) -> bytes:
            if key not in values and not _NCCL_ID.search(key):
                raise dist.DistStoreError(
                    f"fakekernels: Store.get waits for another rank to set {key!r}, which a dry run cannot know"
                )
            return values.get(key, bytes(_NCCL_ID_BYTES))

        def add(self, key: str, value: int) -> int:
            self.set(key, str(total := int(values.get(key, 0)) + value * standins.machine().world_size))
            return total

        def compare_set(self, key: str, expected_value: Any, desired_value: Any) -> bytes:
            if values.get(key, b"") == (expected_value.encode() if isinstance(expected_value, str) else expected_value):
                self.set(key, desired_value)
            return values.get(key, b"")

        def check(self, keys: list[str]) -> bool:
            return all(key in values for key in keys)

        def wait(self, *args: Any) -> None:
            pass

        def delete_key(self, key: str) -> bool:
            return values.pop(key, None) is not None

        def num_keys(self) -> int:
            return len(values)

        def clone(self) -> LoneStore:
            return self

    return LoneStore
