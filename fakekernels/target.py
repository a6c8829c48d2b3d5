"""All that decides a real kernel's result besides its arguments."""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch

from fakekernels import compat, versions

Devices = frozenset[str]
CPU: Devices = frozenset({"cpu"})
CUDA: Devices = frozenset({"cuda"})
AMPERE: versions.Version = (8, 0)
Choice = TypeVar("Choice")


class FFT(enum.Enum):
    MKL = "mkl"
    POCKETFFT = "pocketfft"
    CUFFT = "cufft"


class Linalg(enum.Enum):
    LAPACK = "lapack"
    CUSOLVER = "cusolver"
    MAGMA = "magma"


class Target(NamedTuple):
    """What a rule is asked about. Each rule takes one as `on`."""

    device: str  # A device type, such as "cuda".
    release: versions.Version
    default_dtype: torch.dtype
    fft: FFT
    linalg: Linalg
    onednn: bool
    nnpack: bool
    cudnn: bool
    has_threads: bool

    @property
    def is_cuda(self) -> bool:
        return self.device == "cuda"

    @property
    def capability(self) -> versions.Version | None:
        """The lowest of this machine's GPUs. Without any, that of an A100, whose kernels most others have too.

        None until the program has initialised CUDA: asking would, and no forked worker could use it afterwards.
        """
        if torch.cuda.is_initialized():
            return _lowest_capability()
        return None if _has_gpu() else AMPERE

    def either(self, *, cpu: Choice, cuda: Choice) -> Choice:
        """For a rule whose kernels differ in one detail, such as the dtypes that they are built for."""
        return cuda if self.device == "cuda" else cpu


@functools.cache
def _lowest_capability() -> versions.Version:
    return min(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())), default=AMPERE)


@functools.cache
def _has_gpu() -> bool:
    return torch.cuda.device_count() > 0


class _KeptSwitches(NamedTuple):
    ops: tuple[str, ...]
    onednn: bool
    nnpack: bool
    cudnn: bool


class _Thread(threading.local):
    assumed: Target | None = None
    kept: _KeptSwitches | None = None


_thread = _Thread()


def switches() -> tuple[Any, ...]:
    """What can change a device's target while the program runs. A cached answer holds only under the same."""
    return (
        _thread.assumed,
        _thread.kept,
        torch.get_default_dtype(),
        compat.preferred_linalg_library().value,  # Its enum is slow to compare and to hash.
        compat.is_onednn_enabled(),
        compat.is_nnpack_enabled(),
        compat.is_cudnn_enabled(),
        torch.get_num_threads() > 1,
    )


def current(device: str, op: str = "") -> Target:
    """The target of a call that this thread makes now on a device of that type."""
    now = _target(device, switches())
    if (kept := _thread.kept) and op in kept.ops:
        return now._replace(onednn=kept.onednn, nnpack=kept.nnpack, cudnn=kept.cudnn)
    return now


@contextmanager
def present_backends_for(ops: tuple[str, ...]) -> Iterator[None]:
    """In this thread, their rules follow the backends' switches as they are now, whatever is switched within."""
    before, now = _thread.kept, current("cpu")
    _thread.kept = before or _KeptSwitches(ops, now.onednn, now.nnpack, now.cudnn)
    try:
        yield
    finally:
        _thread.kept = before


@functools.cache
def _target(device: str, switched: tuple[Any, ...]) -> Target:
    assumed, _, default_dtype, preferred, onednn, *others = switched
    if assumed is not None and assumed.device == device:
        return assumed
    if device == "cpu":
        libraries = FFT.MKL if compat.has_mkl else FFT.POCKETFFT, Linalg.LAPACK
    else:
        libraries = FFT.CUFFT, Linalg.MAGMA if preferred == compat.MAGMA.value else Linalg.CUSOLVER
    release = versions.MODELLED if assumed is None else assumed.release
    return Target(device, release, default_dtype, *libraries, onednn and compat.has_onednn, *others)


@contextmanager
def assume(target: Target) -> Iterator[None]:
    """In this thread, rules model `target` on its device, and its torch release on every other."""
    before, _thread.assumed = _thread.assumed, target
    try:
        yield
    finally:
        _thread.assumed = before


def device_type(device: torch.device) -> str:
    """ROCm presents its devices as "cuda", but runs other libraries."""
    kind = device.type
    return "hip" if kind == "cuda" and torch.version.hip else kind
