"""`reshape` chooses between a view and a copy by a DTensor's global strides, which its shard may not follow."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    for name in ("reshape", "reshape_as", "flatten", "ravel"):
        edits.set_attribute(compat.DTensor, name, _copying(getattr(compat.DTensor, name)))


def _copying(stock: Any) -> Any:
    @functools.wraps(stock)
    def reshape(x: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        try:
            return stock(x, *args, **kwargs)
        except (RuntimeError, ValueError):
            if compat.shard_of_dtensor(x).is_contiguous() and x.is_contiguous():
                raise
        return stock(x.clone(memory_format=torch.contiguous_format), *args, **kwargs)

    return reshape


def repro() -> None:
    import torch.distributed as dist
    from torch.distributed.tensor import DTensor, Replicate
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        x, mesh = torch.randn(4, 6).t(), dist.init_device_mesh("cpu", (2,))
        whole: Any = DTensor.from_local(x, mesh, [Replicate()], shape=x.shape, stride=(4, 1))
        torch.testing.assert_close(whole.reshape(-1).to_local(), x.reshape(-1))
    finally:
        dist.destroy_process_group()


HOOK = Hook(
    "dtensor_reshape",
    WORKAROUND,
    install,
    edits="DTensor's reshape, reshape_as, flatten and ravel",
    why="They fail where the global strides promise a view that the shard cannot give.",
    waits_for=compat.DTENSOR,
    repro=repro,
)
