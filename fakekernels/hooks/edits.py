"""Edits to tables and objects that can be undone."""

from __future__ import annotations

from collections.abc import MutableMapping
from contextlib import ExitStack
from typing import Any

_ABSENT = object()


def replace_item(table: MutableMapping[Any, Any], key: Any, value: Any, undo: ExitStack) -> None:
    previous = table.get(key, _ABSENT)
    table[key] = value

    @undo.callback
    def restore() -> None:
        if table.get(key) is not value:  # Someone else has replaced ours since; theirs stays.
            return
        if previous is _ABSENT:
            del table[key]
        else:
            table[key] = previous


def replace_attribute(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    previous = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    if previous is _ABSENT:
        undo.callback(delattr, owner, name)
    else:
        undo.callback(setattr, owner, name, previous)
