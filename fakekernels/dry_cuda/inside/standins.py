"""The structures that the stand-ins show to Python, as in core.h and core_memory.cpp."""

from __future__ import annotations

import ctypes
from typing import Any


class _Machine(ctypes.Structure):
    _fields_ = (
        ("capability", ctypes.c_int),
        ("devices", ctypes.c_int),
        ("device_bytes", ctypes.c_size_t),
        ("world_size", ctypes.c_int),
        ("rank", ctypes.c_int),
    )


class _Device(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ("used", "most_used", "most_allocated", "times_out_of_memory"))


def _read(name: str, structure: Any, *args: int) -> Any:
    function = getattr(ctypes.CDLL(None), name)
    function.restype = ctypes.POINTER(structure)
    return function(*args).contents


def are_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "dry_cuda_machine")


def machine() -> Any:
    return _read("dry_cuda_machine", _Machine)


def device(index: int) -> Any:
    return _read("dry_cuda_device", _Device, index)
