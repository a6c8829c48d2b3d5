"""A thread that is stopped in a system call, on x86-64."""

from __future__ import annotations

import ctypes
import errno
import functools
import io
import operator
import os
from collections.abc import Sequence

from .libc import ptrace

CONT, GETREGS, SETREGS, SYSCALL = 7, 12, 13, 24
GETEVENTMSG, SEIZE, INTERRUPT, LISTEN = 0x4201, 0x4206, 0x4207, 0x4208

# Positions in the kernel's user_regs_struct.
_Registers = ctypes.c_long * 27
_ARGUMENTS, _RESULT, _NUMBER, _STACK = (14, 13, 12, 7, 9, 8), 10, 15, 19
_arguments_in = operator.itemgetter(*_ARGUMENTS)
_RED_ZONE = 128
_LONGEST_PATH = 4096


@functools.lru_cache(maxsize=64)
def _memory(thread: int) -> io.FileIO:
    return io.FileIO(f"/proc/{thread}/mem", "r+")


def forget_memories() -> None:
    """When a thread has ended, or has become another program."""
    _memory.cache_clear()


def event_message(thread: int) -> int:
    message = ctypes.c_ulong()
    ptrace(GETEVENTMSG, thread, ctypes.addressof(message))
    return message.value


class SystemCall:
    """Changing `number` or `args`, or setting `result`, takes effect in `enter` and `leave`."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._before = registers = self._registers()
        self.number: int = registers[_NUMBER]
        self._given: tuple[int, ...] = _arguments_in(registers)
        self.args = list(self._given)
        self.result: int | None = None
        self._free = registers[_STACK] - _RED_ZONE

    def _registers(self) -> ctypes.Array[ctypes.c_long]:
        registers = _Registers()
        ptrace(GETREGS, self.thread, registers)
        return registers

    def int_at(self, position: int) -> int:
        """The upper half of an int's register may hold anything."""
        return ctypes.c_int(self.args[position]).value

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(_memory(self.thread).fileno(), size, address)
        except OSError:
            raise OSError(errno.EFAULT, "bad address") from None

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(_memory(self.thread).fileno(), data, address)

    def path_at(self, position: int) -> str:
        if not self.args[position]:
            return ""
        for size in (256, _LONGEST_PATH):
            text, end, _ = self.read(self.args[position], size).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise OSError(errno.ENAMETOOLONG, "the path is too long")

    def pushed(self, data: bytes) -> int:
        """The address of a copy below the thread's stack."""
        self._free = (self._free - len(data)) & ~7
        self.write(self._free, data)
        return self._free

    def set_path(self, position: int, path: str) -> None:
        self.args[position] = self.pushed(os.fsencode(path) + b"\0")

    def answer(self, result: int) -> None:
        """In place of the kernel. An error is its negated number."""
        self.number, self.result = -1, result

    def enter(self) -> bool:
        """Whether the call was changed, so that `leave` must follow."""
        if self.number == self._before[_NUMBER] and tuple(self.args) == self._given:
            return False
        self._set(_Registers.from_buffer_copy(self._before), self.number, self.args)
        return True

    def leave(self) -> None:
        """Compiled code relies on a system call to keep its argument registers."""
        registers = self._registers()
        registers[_RESULT] = registers[_RESULT] if self.result is None else self.result
        self._set(registers, self._before[_NUMBER], self._given)

    def _set(self, registers: ctypes.Array[ctypes.c_long], number: int, args: Sequence[int]) -> None:
        for at, value in zip((_NUMBER, *_ARGUMENTS), (number, *args), strict=True):
            registers[at] = value
        ptrace(SETREGS, self.thread, registers)
