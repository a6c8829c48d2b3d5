"""Asks the stand-ins in this process what they have seen, and tells them what to answer."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fakekernels import compat
from fakekernels.dry_cuda.inside import standins
from fakekernels.dry_cuda.machine import Machine

_LARGEST_COUNT = 2**31 - 1  # Some counts are read as 32 bits.


@functools.cache
def _core() -> ctypes.CDLL | None:
    if sys.platform != "linux" or not standins.are_loaded():
        return None
    process = ctypes.CDLL(None)
    process.dry_cuda_computed_reads.restype = ctypes.c_uint64
    process.dry_cuda_exchange_count.restype = ctypes.c_int64
    process.dry_cuda_exchange_count.argtypes = [ctypes.c_int64]
    return process


def is_active() -> bool:
    """Whether this process runs dry. The loaded libraries decide, not the environment."""
    return _core() is not None


def machine() -> Machine | None:
    """The pretended one; None outside a dry run."""
    if not is_active():
        return None
    it = standins.machine()
    return Machine(
        "{}.{}".format(*divmod(it.capability, 10)), it.devices, it.device_bytes, it.world_size or None, it.rank
    )


def capability() -> str | None:
    """That of the pretended GPU, such as "9.0"; None outside a dry run."""
    return it.capability if (it := machine()) else None


def allow_forks() -> bool:
    """Torch refuses CUDA in a forked process, for the driver's sake. A dry run has none. False outside one."""
    if is_active():
        setattr(*compat.place_of("is_in_bad_fork"), lambda: False)
    return is_active()


def computed_reads() -> int:
    """How often the host has read device memory that a kernel may have written; 0 outside a dry run.

    If it grows during a call, that call's outcome may rest on values that were never computed. It errs towards
    counting: after any launch, all memory counts until the host overwrites it.
    """
    core = _core()
    return core.dry_cuda_computed_reads() if core else 0


@contextmanager
def plausible_answers(count: int = 2) -> Iterator[None]:
    """Small reads of computed values get answers that let host code go on, in place of zeros.

    `all` is true, and a size that depends on data is `count`. Nothing holds that against the input, so give no more
    than the input allows. It applies to all threads, and does nothing outside a dry run.
    """
    if not 0 <= count <= _LARGEST_COUNT:
        raise ValueError(f"count must be from 0 to {_LARGEST_COUNT}, not {count}")
    core = _core()
    before = core.dry_cuda_exchange_count(count) if core else None
    try:
        yield
    finally:
        if core:
            core.dry_cuda_exchange_count(before)
