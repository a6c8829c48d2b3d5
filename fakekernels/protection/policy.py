"""What protected code may still do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Policy(NamedTuple):
    """Folders are given as real paths."""

    caches: Sequence[str] = ()  # Written for real, also by a call that the checker repeats.
    writable: Sequence[str] = ()  # Written for real, but not by such a call.
    network: bool = False
    set_aside: str | None = None  # Where what was written is kept. None discards it.


class Unprotectable(OSError):
    """This process cannot be protected. The message says why."""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
