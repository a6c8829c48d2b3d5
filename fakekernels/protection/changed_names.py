"""A table of the names that protected code has changed, by their hashes.

A dry program's loader reads it, to look other paths up without the tracer: see dry_cuda/standins/loader/.
"""

from __future__ import annotations

import functools
import mmap
import os

TABLE = "/proc/fakekernels/changed"
UNTRACED = 0x66616B65  # As a fifth argument of openat2, this passes the filter.
_BYTES = 1 << 16


class ChangedNames:
    def __init__(self, folder: str) -> None:
        self.host = f"{folder}/changed"
        with open(self.host, "w+b") as file:
            file.truncate(_BYTES)
            self._table = mmap.mmap(file.fileno(), _BYTES)

    def add(self, name: str) -> None:
        self._table[functools.reduce(lambda so_far, byte: (31 * so_far + byte) % _BYTES, os.fsencode(name), 0)] = 1
