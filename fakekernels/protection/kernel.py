"""The kernel's two guards, neither of which can be lifted. They hold for this thread and all that it starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Collection, Iterable

from .changed_names import UNTRACED
from .libc import call, prctl

_NO_NEW_PRIVS, _SET_SECCOMP, _FILTER = 38, 22, 2
_LOAD, _IF_EQUAL, _IF_GREATER, _RETURN = 0x20, 0x15, 0x25, 0x06
_ALLOW, _TRACE, _ENOSYS, _X86_64 = 0x7FFF0000, 0x7FF00000, 0x00050026, 0xC000003E
# Calls that need no tracer, by one argument: newfstatat with AT_EMPTY_PATH, which is fstat, and the loader's openat2.
_PASSING = (262, 3, 0x1000), (437, 4, UNTRACED)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14


def stop_at(numbers: Collection[int], newest_known: int) -> None:
    """Seccomp hands these system calls, and all newer ones, to the tracer. Without one they fail."""
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _ENOSYS), (_LOAD, 0, 0, 0)]
    for number, position, value in _PASSING:
        program += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, 16 + 8 * position), (_IF_EQUAL, 0, 1, value)]
        program += [(_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    program.append((_IF_GREATER, len(numbers) + 1, 0, newest_known))
    program += [(_IF_EQUAL, len(numbers) - at, 0, number) for at, number in enumerate(numbers)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _TRACE)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    prctl(_NO_NEW_PRIVS, 1)
    prctl(_SET_SECCOMP, _FILTER, ctypes.addressof(header))


def refuse_writes(but_in: Iterable[str]) -> bool:
    """By Landlock. False if the kernel lacks it."""
    try:
        version = call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return False
    of_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    of_folders = of_files | _REMOVE_AND_MAKE | _REFER * (version >= 2)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", of_folders), 8, 0)
    streams = ("/dev", "/proc", *(f"/proc/self/fd/{each}" for each in _written_descriptors()))
    for path, rights in (*((each, of_folders) for each in but_in), *((each, of_files) for each in streams)):
        with contextlib.suppress(OSError):  # A pipe takes no rule, and needs none.
            descriptor = os.open(path, os.O_PATH)
            try:
                call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            finally:
                os.close(descriptor)
    prctl(_NO_NEW_PRIVS, 1)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    return True


def _written_descriptors() -> Iterable[str]:
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.lstat(f"/proc/self/fd/{name}").st_mode & stat.S_IWUSR:
                yield name
