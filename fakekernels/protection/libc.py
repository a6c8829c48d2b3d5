"""The functions of the C library that Python lacks."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any


@functools.cache
def _function(name: str) -> Any:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    function.restype = ctypes.c_long if name in ("syscall", "mmap") else ctypes.c_int
    return function


def call(name: str, *args: int | bytes) -> int:
    """Raises OSError where the function sets errno."""
    result: int = _function(name)(*[ctypes.c_long(each) if isinstance(each, int) else each for each in args])
    if result == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


@functools.cache
def _ptrace() -> Any:
    function = _function("ptrace")
    function.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
    return function


def ptrace(request: int, thread: int, data: Any = 0) -> None:
    """As `call`, but quicker."""
    if _ptrace()(request, thread, None, data) == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def prctl(option: int, first: int, second: int = 0) -> None:
    call("prctl", option, first, second, 0, 0)
