"""Edits to torch that can be undone.

An interrupt may come between any two steps. So the undoing is recorded before the edit, and is safe to repeat.
A wrapper that does not fit the parameters of the function that it replaces raises TypeError here, and not in a trace.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, MutableMapping
from typing import Any

from fakekernels import compat
from fakekernels.compat.signatures import require_stand_in

_ABSENT = object()


class Edits:
    def __init__(self) -> None:
        self._steps: list[Callable[[], Any]] = []

    def on_undo(self, step: Callable[..., Any], /, *args: Any) -> None:
        self._steps.append(functools.partial(step, *args))

    def undo(self) -> None:
        """Forgets a step only once it has returned, so that an interrupted call can be taken up again."""
        while self._steps:
            try:
                self._steps[-1]()
            except Exception:
                self._steps.pop()  # It would only fail again.
                raise
            self._steps.pop()

    def set_item(self, table: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        previous = table.get(key, _ABSENT)
        require_stand_in(value, previous, getattr(previous, "__name__", "a kernel"))

        def restore() -> None:
            if table.get(key, _ABSENT) is not value:  # Someone else has replaced ours since; theirs stays.
                return
            if previous is _ABSENT:
                del table[key]
            else:
                table[key] = previous

        self.on_undo(restore)
        table[key] = value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        previous = vars(owner).get(name, _ABSENT)
        require_stand_in(value, inspect.getattr_static(owner, name, None), name)

        def restore() -> None:
            if previous is not _ABSENT:
                setattr(owner, name, previous)
            elif name in vars(owner):
                delattr(owner, name)

        self.on_undo(restore)
        setattr(owner, name, value)

    def replace(self, name: str, value: Any) -> None:
        """What `compat` calls `name`."""
        self.set_attribute(*compat.place_of(name), value)
