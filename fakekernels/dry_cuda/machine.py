"""The machine that a dry run pretends to be, and its place in a job of many ranks."""

from __future__ import annotations

import re
from typing import NamedTuple

from fakekernels.errors import UsageError

CAPABILITIES = ("7.5", "8.0", "8.6", "8.7", "8.9", "9.0", "10.0", "10.3", "11.0", "12.0", "12.1")
DEFAULT_CAPABILITY = "9.0"
MIB, GIB = 2**20, 2**30
_MOST_GPUS, _GPUS_OF_A_NODE, _MOST_RANKS = 16, 8, 2**17
_LEAST_MEMORY, _MOST_MEMORY = 64 * MIB, 4096 * GIB
_UNITS = {"mib": MIB, "gib": GIB, "tib": 2**40, "mb": 10**6, "gb": 10**9, "tb": 10**12}


class Machine(NamedTuple):
    capability: str = DEFAULT_CAPABILITY
    gpus: int = 1
    memory: int = 80 * GIB  # Bytes, of each.
    world_size: int | None = None  # With it, the process is the only one of that many ranks that exists.
    rank: int = 0

    @classmethod
    def of(
        cls,
        capability: str | None = None,
        gpus: int | None = None,
        memory: int | str | None = None,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> Machine:
        """None stands for the default. Raises UsageError for a machine that cannot be."""
        capability = DEFAULT_CAPABILITY if capability is None else capability
        if capability not in CAPABILITIES:
            raise UsageError(f"there is no compute capability {capability!r}; choose from {', '.join(CAPABILITIES)}")
        if world_size is not None:
            _require_within(world_size, 1, _MOST_RANKS, "the world size")
            _require_within(rank or 0, 0, world_size - 1, f"a rank of {world_size}")
        elif rank:
            raise UsageError("a rank needs a world size")
        gpus = min(world_size or 1, _GPUS_OF_A_NODE) if gpus is None else gpus
        _require_within(gpus, 1, _MOST_GPUS, "the number of GPUs")
        return cls(capability, gpus, cls().memory if memory is None else _bytes(memory), world_size, rank or 0)

    def variables(self) -> dict[str, str]:
        """For the stand-ins, and those that torchrun would set."""
        own = {
            "FAKEKERNELS_DRY_CUDA": f"{self.capability} {self.gpus} {self.memory} {self.world_size or 0} {self.rank}",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(self.gpus))),
        }
        if self.world_size is None:
            return own
        node, local_rank = divmod(self.rank, self.gpus)
        numbers = {
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), self.world_size),
            **dict.fromkeys(("RANK", "ROLE_RANK"), self.rank),
            "LOCAL_WORLD_SIZE": min(self.gpus, self.world_size - node * self.gpus),
            "LOCAL_RANK": local_rank,
            "GROUP_WORLD_SIZE": -(-self.world_size // self.gpus),
            "GROUP_RANK": node,
            "MASTER_PORT": 29500,
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
        }
        names = {"MASTER_ADDR": "127.0.0.1", "ROLE_NAME": "default", "TORCHELASTIC_RUN_ID": "none"}
        return own | names | {name: str(number) for name, number in numbers.items()}

    def __str__(self) -> str:
        text = f"compute capability {self.capability}"
        if (self.gpus, self.memory) != (Machine().gpus, Machine().memory):
            text += f", {self.gpus} x {self.memory / GIB:.4g} GiB"
        return text if self.world_size is None else f"{text}, rank {self.rank} of {self.world_size}"


def _require_within(number: int, least: int, most: int, name: str) -> None:
    if type(number) is not int or not least <= number <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {number!r}")


def _bytes(size: int | str) -> int:
    count = size
    if isinstance(size, str):
        match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]*)?)\s*([a-z]+)\s*", size.lower())
        if not match or match[2] not in _UNITS:
            raise UsageError(
                f"{size!r} is no size of memory; give a number and MiB, GiB, TiB, MB, GB or TB, as in 80GiB"
            )
        count = int(float(match[1]) * _UNITS[match[2]])
    if type(count) is not int or not _LEAST_MEMORY <= count <= _MOST_MEMORY:
        raise UsageError(f"a GPU's memory must be from 64 MiB to 4 TiB, not {size!r}")
    return count
