"""Baseline files: the findings that a test suite already knows of."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.evidence.files import replacing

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


def save_baseline(path: Any, known: Iterable[Known]) -> None:
    with replacing(path) as file:
        file.write(lines.header("baseline", FORMAT_VERSION))
        file.writelines(lines.dumps({"op": op, "kind": kind}) for op, kind in sorted(set(known)))
