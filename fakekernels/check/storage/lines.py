"""Line-oriented strict JSON with a header, as recordings and baselines use it."""

from __future__ import annotations

import codecs
import json
import lzma
import re
from collections.abc import Iterator
from typing import Any

from fakekernels.errors import UsageError

MAX_LINE_BYTES = 1 << 20
MAX_NESTING = 16
XZ = b"\xfd7zXZ\0"
_REFUSED = {
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "the file is UTF-16; save it as UTF-8"),
    **dict.fromkeys((b"\x1f\x8b", b"BZh", b"PK\3\4", b"(\xb5/\xfd"), "it is compressed, but not with xz; unpack it"),
}
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_NOT_BRACKETS = bytes(sorted(set(range(256)) - set(b"[]{}")))


class DamagedFile(UsageError):
    def __init__(self, path: Any, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}")


def dumps(value: Any) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":")) + "\n"


def header(kind: str, version: int, **details: Any) -> str:
    return dumps({"format": f"fakekernels-{kind}", "version": version, **details})


def read(path: Any, kind: str, newest: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line number, beginning with the header."""
    objects = _objects(path)
    number, first = next(objects, (1, {}))
    if first.get("format") != f"fakekernels-{kind}":
        raise DamagedFile(path, number, f"not a fakekernels {kind}: its first line must name that format")
    version = first.get("version")
    if type(version) is not int or version < 1:
        raise DamagedFile(path, number, "the format version must be a positive integer")
    if version > newest:
        raise DamagedFile(
            path, number, f"format version {version} is newer than {newest}; upgrade fakekernels to read it"
        )
    yield number, first
    yield from objects


def _objects(path: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, raw in enumerate(_lines(path), 1):
        if number == 1 and (cause := next((why for start, why in _REFUSED.items() if raw.startswith(start)), None)):
            raise DamagedFile(path, number, cause)
        line = raw.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        try:
            value = parse(line) if line.strip() or len(line) > MAX_LINE_BYTES else None
        except ValueError as error:
            raise DamagedFile(path, number, str(error)) from None
        if value is not None:
            yield number, value


def _lines(path: Any) -> Iterator[bytes]:
    room = MAX_LINE_BYTES + len(codecs.BOM_UTF8) + len(b"\r\n")
    try:
        with open(path, "rb") as stored, lzma.open(stored) if stored.peek().startswith(XZ) else stored as file:
            yield from iter(lambda: file.readline(room + 1), b"")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (EOFError, lzma.LZMAError) as error:
        raise UsageError(f"cannot read {path}: its xz compression is damaged or cut off ({error})") from None


def parse(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {MAX_LINE_BYTES} bytes")
    depth = 0
    for bracket in _STRING.sub(b"", line).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > MAX_NESTING:
            raise ValueError(f"the line is nested deeper than {MAX_NESTING} levels")
    try:
        value = _DECODER.decode(line.decode("utf-8"))
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise ValueError("the line is not UTF-8") from None
    if not isinstance(value, dict):
        raise ValueError("each line must hold a JSON object")
    return value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not strict JSON")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) != len(pairs):
        raise ValueError("an object repeats a key")
    return result


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, object_pairs_hook=_without_repeats)
