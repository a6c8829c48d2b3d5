"""Runs a user's code in a process of its own, so that the report is made however that process ends."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from unittest import mock

from fakekernels import dry_cuda
from fakekernels.check.runners.spool import Spool, remove_spools
from fakekernels.dry_cuda.launcher import command
from fakekernels.dry_cuda.state import allow_forks
from fakekernels.errors import UsageError
from fakekernels.protection.libc import prctl

Job = Callable[[Spool], int]  # It gives the exit status of the user's program.
_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGQUIT")
_SET_PARENT_DEATH_SIGNAL, _BY_KERNEL = 1, 0x80
_SECONDS_A_POLL = 0.1


class Place(NamedTuple):
    """Where a job runs."""

    is_apart: bool = False  # In a fork, which is safe only in a process that has not yet computed anything.
    dry: Mapping[str, Any] | None = None  # The arguments of `dry_cuda.environment`, for a new process.


class Ending(NamedTuple):
    status: int
    cause: str = ""  # Why the job did not get to its end.


def supervise(job: Job, spool: Spool, place: Place, on_message: Callable[[Any], None]) -> Ending:
    """`on_message` gets what the job and its children send, soon afterwards. A UsageError of the job's is raised."""
    endings: list[Ending | UsageError] = []

    def read() -> None:
        for message in spool.receive():
            (endings.append if isinstance(message, (Ending, UsageError)) else on_message)(message)

    if place.dry is None and not (place.is_apart and sys.platform == "linux"):
        with exit_noticed():
            _work(job, spool.folder)
        code = 0
    else:
        code = wait_for(_fork(job, spool) if place.dry is None else _launch(job, spool, place.dry), read)
    read()
    how = f"by {signal.Signals(-code).name}" if code < 0 else f"with status {code}"
    status = 128 - code if code < 0 else code
    if not endings:
        return Ending(status, f"The process was ended {how} before the check was done")
    if isinstance(ending := endings[0], UsageError):
        raise ending
    return ending._replace(status=ending.status or status)


def _work(job: Job, folder: str) -> None:
    spool = Spool(folder)
    try:
        spool.send(Ending(job(spool)))
    except UsageError as error:
        spool.send(UsageError(str(error)))
    except KeyboardInterrupt:
        spool.send(Ending(130, "The check was interrupted"))


def _work_and_exit(job: Job, folder: str, parent: int) -> NoReturn:
    """Python's own exit follows, which flushes the program's files and runs its handlers."""
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() == parent:
        _work(job, folder)
    raise SystemExit


def _fork(job: Job, spool: Spool) -> int:
    sys.stdout.flush()
    parent = os.getpid()
    if not (child := os.fork()):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        allow_forks()
        _work_and_exit(job, spool.folder, parent)
    return child


def _launch(job: Job, spool: Spool, options: Mapping[str, Any]) -> int:
    Path(spool.folder, "job").write_bytes(pickle.dumps(job))
    variables = dry_cuda.environment(**{**options, "write": [*options.get("write", ()), spool.folder]})
    argv = command(["-c", f"import {__name__} as it; it.resume()", spool.folder, str(os.getpid())])
    sys.stdout.flush()
    return os.posix_spawn(argv[0], argv, variables)


def resume() -> NoReturn:
    """The start of a job's new process."""
    folder, parent = sys.argv[1:]
    _work_and_exit(pickle.loads(Path(folder, "job").read_bytes()), folder, int(parent))


def wait_for(child: int, poll: Callable[[], None]) -> int:
    """Its exit code. A signal that is sent here is meant for it."""
    relayed = [getattr(signal, name) for name in _RELAYED]
    earlier = {each: signal.signal(each, lambda number, _: os.kill(child, number)) for each in relayed}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, relayed)  # Only waiting tells who has sent one.
    try:
        while os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            poll()
            if (sent := signal.sigtimedwait(relayed, _SECONDS_A_POLL)) and not _is_from_keyboard(sent):
                os.kill(child, sent.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _is_from_keyboard(sent: Any) -> bool:
    """Then the terminal has told the child too."""
    return sent.si_signo in (signal.SIGINT, signal.SIGQUIT) and sent.si_code == _BY_KERNEL


@contextmanager
def exit_noticed(uncapture: Callable[[], Any] = str) -> Iterator[None]:
    """Where the user's code runs in the process that reports, `os._exit` must not make a pass of it."""
    exit_now, process = os._exit, os.getpid()

    def failing(status: int) -> NoReturn:
        if os.getpid() == process:
            uncapture()
            remove_spools()
            os.write(2, b"fakekernels: not a pass. The process was ended by os._exit before the report.\n")
            status = status % 256 or 1
        exit_now(status)

    with mock.patch.object(os, "_exit", failing):
        yield
