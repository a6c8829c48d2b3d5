"""Baseline files: the findings that a test suite already knows of."""

from __future__ import annotations

import codecs
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from fakekernels.check.model.findings import Finding
from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.errors import UsageError
from fakekernels.evidence.files import replacing, require_writable, updating

FORMAT_VERSION = 2
_PATTERNS = "call_patterns"
_PATTERNS_A_LINE = 50
Known = tuple[str, ...]  # An overload, a kind of fault and its pattern. Without a pattern, it is any of that kind.


def known_of(finding: Finding) -> Known:
    return finding.op, finding.kind.value, finding.pattern


def _entries(path: Any) -> Iterator[tuple[int, set[Known]]]:
    objects = lines.read(path, "baseline", FORMAT_VERSION)
    _, header = next(objects)
    for number, fields in objects:
        op, kind = fields.get("op"), fields.get("kind")
        if not isinstance(op, str) or not isinstance(kind, str):
            raise DamagedFile(path, number, 'expected "op" and "kind" as text')
        if header["version"] == 1 or _PATTERNS not in fields:
            yield number, {(op, kind)}
        elif isinstance(patterns := fields[_PATTERNS], list) and all(isinstance(each, str) for each in patterns):
            yield number, {(op, kind, each) for each in patterns}
        else:
            raise DamagedFile(path, number, f'expected "{_PATTERNS}" as a list of text')


def load_baseline(path: Any) -> set[Known]:
    return {each for _, entry in _entries(path) for each in entry}


def save_baseline(path: Any, known: Iterable[Known]) -> None:
    """Adds to the file, whose entries stay as they are: people note their reasons there."""
    with updating(path):
        text, old = lines.header("baseline", 1), set[Known]()
        if os.path.exists(path):
            old, stored = load_baseline(path), Path(path).read_bytes()
            if stored.startswith(lines.XZ):
                raise UsageError(f"cannot update {path}: it is compressed; unpack it")
            text = stored.decode()
        added = sorted(each for each in set(known) - old if each[:2] not in old)
        newline = "\r\n" if "\r\n" in text else "\n"
        with replacing(path) as file:
            file.write(_in_newest_version(text) if any(each[2:] for each in added) else text)
            file.write(newline * (not text.endswith("\n")))
            file.writelines(lines.dumps(each).rstrip() + newline for each in _grouped(added))


def _in_newest_version(text: str) -> str:
    """A release that knows no patterns must refuse the file, or it would excuse more than is meant."""
    first = text.removeprefix(codecs.BOM_UTF8.decode()).lstrip().partition("\n")[0].rstrip()
    header = lines.parse(first.encode())
    newest = header | {"version": FORMAT_VERSION}
    return text if header == newest else text.replace(first, lines.dumps(newest).rstrip(), 1)


def _grouped(added: Iterable[Known]) -> Iterator[dict[str, Any]]:
    for (op, kind), group in itertools.groupby(added, key=lambda each: each[:2]):
        patterns = [each[2:] for each in group]
        if () in patterns:
            yield {"op": op, "kind": kind}
            continue
        for start in range(0, len(patterns), _PATTERNS_A_LINE):
            yield {"op": op, "kind": kind, _PATTERNS: [each for (each,) in patterns[start : start + _PATTERNS_A_LINE]]}


class Baseline:
    """A file's entries, for one run. One that is to be updated need not exist, and excuses every finding."""

    def __init__(self, path: str | None = None, updates: bool = False) -> None:
        self._path, self.updates = path and os.path.abspath(path), updates  # A program may change the folder.
        if path and updates:
            require_writable(path)
        self._entries = dict(_entries(path)) if path and (os.path.exists(path) or not updates) else {}
        self._known = set[Known]().union(*self._entries.values())

    def lists(self, finding: Finding) -> bool:
        return (known := known_of(finding)) in self._known or known[:2] in self._known

    def excuses(self, finding: Finding) -> bool:
        return self.updates or self.lists(finding)

    def update(self, found: Iterable[Known]) -> None:
        if self.updates:
            save_baseline(self._path, found)

    def stale(self, found: Collection[Known], checked: Collection[str]) -> list[str]:
        """A note on each entry that excused nothing."""
        used = {*found, *(each[:2] for each in found)}
        return [
            f"Stale baseline entry at {self._path}:{number}: "
            + (f"{op} had no such {kind} fault in this run" if op in checked else f"this run checked no call of {op}")
            for number, entry in self._entries.items()
            for op, kind, *_ in sorted(entry)[:1]
            if entry.isdisjoint(used)
        ]
