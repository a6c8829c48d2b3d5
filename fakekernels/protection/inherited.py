"""What a forked process has open already, and so could write to without naming it."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
from collections.abc import Collection
from pathlib import Path

from .libc import call

_MOST_COPIED = 1 << 26
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000


def let_go(but: Collection[int]) -> None:
    """Its files, pipes, sockets and shared maps of files become its own, but for these descriptors."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - set(but):
        with contextlib.suppress(OSError):
            _replace(descriptor)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, offset, _, _, *name = line.split(None, 5)
        if access == b"rw-s" and name and os.path.isfile(name[0]):
            start, end = (int(each, 16) for each in span.split(b"-"))
            flags, rights = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE, mmap.PROT_READ | mmap.PROT_WRITE
            with open(name[0], "rb") as file:
                call("mmap", start, end - start, rights, flags, file.fileno(), int(offset, 16))


def _replace(descriptor: int) -> None:
    link, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
    rights = os.lstat(link).st_mode
    if stat.S_ISREG(status.st_mode) and rights & stat.S_IRUSR:
        own = os.open(link, os.O_RDONLY)  # With a position of its own.
        if rights & stat.S_IWUSR and status.st_size <= _MOST_COPIED:
            with open(own, "rb") as original:
                own = os.memfd_create("copy")
                os.write(own, original.read())
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        own = os.open(os.devnull, os.O_RDWR)
    else:
        return
    os.dup2(own, descriptor, os.get_inheritable(descriptor))
    os.close(own)
