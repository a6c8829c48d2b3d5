"""Baseline files: the findings that a test suite already knows of."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.evidence.files import replacing, require_writable

FORMAT_VERSION = 1
Known = tuple[str, str]  # An overload and a kind of fault.


def load_baseline(path: Any) -> set[Known]:
    known = set()
    for number, fields in itertools.islice(lines.read(path, "baseline", FORMAT_VERSION), 1, None):
        op, kind = fields.get("op"), fields.get("kind")
        if not isinstance(op, str) or not isinstance(kind, str):
            raise DamagedFile(path, number, 'expected "op" and "kind" as text')
        known.add((op, kind))
    return known


def open_baseline(path: Any, updates: bool) -> set[Known]:
    """One that is to be updated need not exist, but must be writable."""
    if updates:
        require_writable(path)
    return load_baseline(path) if os.path.exists(path) or not updates else set()


def save_baseline(path: Any, known: Iterable[Known]) -> None:
    """Adds to the file, whose lines stay as they are: people note their reasons there."""
    text, added = lines.header("baseline", FORMAT_VERSION), set(known)
    if os.path.exists(path):
        added -= load_baseline(path)
        text = Path(path).read_bytes().decode()
    newline = "\r\n" if "\r\n" in text else "\n"
    with replacing(path) as file:
        file.write(text + newline * (not text.endswith("\n")))
        file.writelines(lines.dumps({"op": op, "kind": kind}).rstrip() + newline for op, kind in sorted(added))
