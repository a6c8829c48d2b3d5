"""Writing a file so that an interrupted run keeps the old one."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from fakekernels.errors import UsageError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Yields a temporary file beside `path`, which takes its place only if the block ends normally."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a terminal cannot be replaced.
        with open(path, "w", encoding="utf-8", newline="\n") as stream:
            yield stream
        return
    temporary = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        file = open(temporary, "x", encoding="utf-8", newline="\n")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield file
        try:
            file.flush()
            os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):  # Closing tries the failed write again.
            file.close()
        temporary.unlink(missing_ok=True)


class _OnlyTrying(Exception):
    pass


def require_writable(path: str | os.PathLike[str]) -> None:
    """So that a bad path costs no run."""
    with suppress(_OnlyTrying), replacing(path):
        raise _OnlyTrying
