"""Whether a fake call is one that eager would make. A rule's refusal binds no other.

That has to be shown from the stack: a frame of torch's that is not known to pass calls on makes it some other call.
"""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from fakekernels.compat import callers

_DISPATCHING = ("fakekernels.dispatch", "fakekernels.hooks", "fakekernels.meta", *callers.DISPATCHING)


class Standing(enum.Enum):
    DIRECT = "the program makes the call on fake tensors"
    LINE = "Dynamo traces a line of the program that makes it"
    OTHER = "it stands for something else, or for all we know it may"


def directly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls as a program of its own would, whatever is further up the stack."""
    return function(*args, **kwargs)


def standing() -> Standing:
    is_dispatching = True
    for frame in _frames():
        module, function = _name(frame)
        if frame.f_code is directly.__code__:
            break
        if (module, function) == callers.RUNS_A_NODE:
            return Standing.LINE
        is_dispatching &= _is_among(module, _DISPATCHING)
        if not is_dispatching and not _passes_calls_on(module, function):
            return Standing.OTHER
    return Standing.DIRECT


def is_in_traced_backward() -> bool:
    return callers.TRACES_A_BACKWARD in map(_name, _frames())


def _passes_calls_on(module: str, function: str) -> bool:
    if function == "__torch_dispatch__":  # A subclass or a mode, which may only be working out sizes.
        return False
    return _is_among(module, callers.FORWARDING) or not _is_among(module, ("torch",))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _name(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


@functools.cache
def _is_among(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{each}.") for each in packages)
