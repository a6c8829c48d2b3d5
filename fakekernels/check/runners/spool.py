"""Messages between the processes of one check. They lie in files, so that they outlive a process that is killed."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fakekernels.errors import UsageError

_UNWATCHED = "unwatched"  # Each line names a process whose messages are missing. The start-up hook writes it too.
_SUFFIX = ".pickles"
_makers: dict[str, int] = {}


class Spool:
    """Each process appends to a file of its own. Each instance reads every message once."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._read: Counter[str] = Counter()

    def send(self, message: Any) -> None:
        """Never raises, as it runs within a program's call."""
        try:
            data = pickle.dumps(message)
            with open(f"{self.folder}/{os.getpid()}-{threading.get_ident()}{_SUFFIX}", "ab") as file:
                file.write(len(data).to_bytes(8, "little") + data)
        except Exception as error:
            with suppress(OSError), open(f"{self.folder}/{_UNWATCHED}", "a", encoding="utf-8") as note:
                note.write(f"it cannot write to {self.folder}: {error}\n")

    def receive(self) -> Iterator[Any]:
        with os.scandir(self.folder) as entries:
            grown = [each for each in entries if each.stat().st_size > self._read[each.name]]
        for entry in sorted((each for each in grown if each.name.endswith(_SUFFIX)), key=lambda each: each.name):
            with open(entry, "rb") as file:
                file.seek(self._read[entry.name])
                while (size := int.from_bytes(file.read(8), "little")) and len(data := file.read(size)) == size:
                    self._read[entry.name] = file.tell()
                    yield pickle.loads(data)

    def gaps(self) -> list[str]:
        try:
            with open(f"{self.folder}/{_UNWATCHED}", encoding="utf-8", errors="replace") as file:
                causes = file.read().splitlines() or [f"it cannot write to {self.folder}"]
        except FileNotFoundError:
            return []
        return [f"A process could not be watched: {each}" for each in dict.fromkeys(causes)]


@contextmanager
def temporary_spool() -> Iterator[Spool]:
    try:
        folder = tempfile.mkdtemp(prefix="fakekernels-")
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder: {error}") from None
    _makers[folder] = os.getpid()
    try:
        yield Spool(os.path.realpath(folder))
    finally:
        remove_spools([folder])


def remove_spools(folders: Iterable[str] | None = None) -> None:
    """By default all that this process has made. A fork leaves its parent's."""
    for folder in list(_makers if folders is None else folders):
        if _makers.pop(folder, None) == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
