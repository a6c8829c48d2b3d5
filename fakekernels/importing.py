"""Lets a library import `fakekernels.layouts` without patching the programs of its users.

Python runs the package's `__init__` for that import too, and for no later one. So the importing statement is read, and
the package then waits for one that asks for more.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

_PACKAGE, _LAYOUTS = "fakekernels", "fakekernels.layouts"


def _imported_by(frame: FrameType | None) -> list[str]:
    """The dotted names that this frame is importing, if it is not one of ours."""
    called_for = None
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        called_for, frame = frame.f_locals.get("name", called_for), frame.f_back
    if frame is None or str(frame.f_globals.get("__name__")).partition(".")[0] == _PACKAGE:
        return []
    members = None
    for step in dis.get_instructions(frame.f_code):
        if step.offset == frame.f_lasti and step.opname == "IMPORT_NAME":
            return [f"{step.argval}.{each}" for each in members] if members else [step.argval]
        members = step.argval if step.opname == "LOAD_CONST" else members
    return [called_for] if isinstance(called_for, str) else []


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def act_unless_for_layouts(act: Callable[[], None]) -> None:
    """For the package's `__init__`. It acts at once, or else at the first import of anything but the layouts."""
    names = _imported_by(sys._getframe(1).f_back)
    if not names or not all(_is_within(name, _LAYOUTS) for name in names):
        act()
        return

    class Waiting(ModuleType):
        @property
        def __spec__(self) -> Any:  # type: ignore[override]
            """An import reads it, to see whether another thread is still loading the module."""
            if any(_is_within(x, _PACKAGE) and not _is_within(x, _LAYOUTS) for x in _imported_by(sys._getframe(1))):
                stop_waiting()
                act()
            return vars(self)["__spec__"]

        @__spec__.setter
        def __spec__(self, spec: Any) -> None:
            vars(self)["__spec__"] = spec

    sys.modules[_PACKAGE].__class__ = Waiting


def stop_waiting() -> None:
    if (package := sys.modules.get(_PACKAGE)) is not None and type(package).__module__ == __name__:
        package.__class__ = ModuleType
