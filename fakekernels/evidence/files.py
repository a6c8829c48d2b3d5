"""Writing a file so that an interrupted run keeps the old one, and two writers lose nothing."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from fakekernels.errors import UsageError


def is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a terminal, which cannot be replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Yields a temporary file beside `path`, which takes its place only if the block ends normally."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp") if target.name else target
    try:
        if target.is_dir():
            raise UsageError(f"cannot write {path}: it is a directory")
        if is_stream(path):
            with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream:
                yield stream
            return
        try:
            with open(temporary, "x", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def updating(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keeps other writers out while a file is read and replaced. The folder is locked, as that leaves no file."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            try:
                folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None
        yield


class _OnlyTrying(Exception):
    pass


def require_writable(path: str | os.PathLike[str]) -> None:
    """So that a bad path costs no run."""
    if not is_stream(path):
        with suppress(_OnlyTrying), replacing(path):
            raise _OnlyTrying
