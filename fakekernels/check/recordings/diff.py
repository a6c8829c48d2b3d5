"""What differs between two recordings, call by call."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field

from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.verdict import Difference, Kind
from fakekernels.check.storage import lines
from fakekernels.check.storage.codec import decode_record, encode_call, encode_record
from fakekernels.check.storage.recording import Reader
from fakekernels.check.verdicts.compare import differences


@dataclass
class Change:
    """One kind of change in one overload, shown by the first call that has it."""

    call: Call
    kind: str
    where: str
    old: str
    new: str
    calls: int = 1


@dataclass
class Changes:
    compared: int = 0
    only_old: int = 0
    only_new: int = 0
    by_overload: dict[tuple[str, str], Change] = field(default_factory=dict)


_ERROR_NAMES = {Kind.TOO_LENIENT: "now accepted", Kind.TOO_STRICT: "now refused", Kind.ERROR_TYPE: "error-type"}


def _key(call: Call) -> bytes:
    return hashlib.blake2b(json.dumps(encode_call(call), sort_keys=True).encode(), digest_size=16).digest()


def _changed(old: Outcome, new: Outcome, call: Call) -> list[Difference]:
    if old.error and new.error:
        return [] if old.error.type == new.error.type else [Difference(Kind.ERROR_TYPE, "call", str(old), str(new))]
    if old.error or new.error:
        return [Difference(Kind.TOO_LENIENT if old.error else Kind.TOO_STRICT, "call", str(old), str(new))]
    return differences(call, old, new)


def diff(old: Reader, new: Reader) -> Changes:
    """The old calls wait in a temporary database, so that memory stays bounded in any order of lines."""
    changes = Changes()
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE old (key BLOB PRIMARY KEY, record TEXT, seen INTEGER DEFAULT 0)")
        rows = ((_key(call), lines.dumps(encode_record(call, outcome))) for _, call, outcome in old)
        database.executemany("INSERT OR IGNORE INTO old (key, record) VALUES (?, ?)", rows)
        for _, call, outcome in new:
            key = _key(call)
            row = database.execute("SELECT record, seen FROM old WHERE key = ?", (key,)).fetchone()
            if row is None:
                changes.only_new += 1
            elif not row[1]:  # A repeated call may differ with its data, so only the first of each side counts.
                database.execute("UPDATE old SET seen = 1 WHERE key = ?", (key,))
                changes.compared += 1
                _enter(changes, call, _changed(decode_record(json.loads(row[0]))[1], outcome, call))
        (changes.only_old,) = database.execute("SELECT count(*) FROM old WHERE NOT seen").fetchone()
    return changes


def _enter(changes: Changes, call: Call, found: Sequence[Difference]) -> None:
    for kind, where, before, after in {each.kind: each for each in reversed(found)}.values():
        name = _ERROR_NAMES.get(kind, kind.value)
        if known := changes.by_overload.get((call.op, name)):
            known.calls += 1
        else:
            changes.by_overload[call.op, name] = Change(call, name, where, before, after)
