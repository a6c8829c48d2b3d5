"""Edits to tables and objects that can be undone.

An interrupt may come between any two steps. So the undoing is recorded before the edit, and is safe to repeat.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, MutableMapping
from contextlib import ExitStack
from typing import Any

_ABSENT = object()


class Journal(ExitStack):
    """Forgets a callback only once it has returned, so that an interrupted rollback can be taken up again."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], Any]] = []

    def callback(self, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.steps.append(functools.partial(callback, *args, **kwargs))
        return callback

    def roll_back(self, keep: int = 0) -> None:
        while len(self.steps) > keep:
            try:
                self.steps[-1]()
            except Exception:
                self.steps.pop()  # It would only fail again.
                raise
            self.steps.pop()


def replace_item(table: MutableMapping[Any, Any], key: Any, value: Any, undo: ExitStack) -> None:
    previous = table.get(key, _ABSENT)

    @undo.callback
    def restore() -> None:
        if table.get(key, _ABSENT) is not value:  # Someone else has replaced ours since; theirs stays.
            return
        if previous is _ABSENT:
            del table[key]
        else:
            table[key] = previous

    table[key] = value


def replace_attribute(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    previous = vars(owner).get(name, _ABSENT)

    @undo.callback
    def restore() -> None:
        if previous is not _ABSENT:
            setattr(owner, name, previous)
        elif name in vars(owner):
            delattr(owner, name)

    setattr(owner, name, value)
