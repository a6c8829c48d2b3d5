"""Puts the calling thread, and all that it starts, under a tracer."""

from __future__ import annotations

import contextlib
import gc
import os
import platform
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Iterator

from . import kernel, set_aside
from .file_calls import NEWEST_KNOWN
from .libc import prctl
from .policy import Policy, Unprotectable
from .tracer import ASK, ENTER, LEAVE, TRACED, Tracer

_SET_PTRACER = 0x59616D61


def is_protected() -> bool:
    return os.access(ASK, os.F_OK)


def protect(policy: Policy) -> None:
    """For good. Raises Unprotectable."""
    kernel.refuse_writes([*_attach(policy, is_filtered=True), *policy.caches, *policy.writable])
    try:
        kernel.stop_at(sorted(TRACED), NEWEST_KNOWN)
    except OSError as error:
        raise Unprotectable(f"the kernel refuses a seccomp filter ({error.strerror})") from None
    if not is_protected():
        raise Unprotectable("the kernel does not hand system calls to a tracer")


def nest() -> bool:
    """Gives a protected thread an overlay of its own, which is discarded. False if it is not protected."""
    return os.access(ENTER, os.F_OK)


@contextlib.contextmanager
def protected(policy: Policy) -> Iterator[None]:
    """Only for the block, which is slower. Raises Unprotectable."""
    if not nest():
        _attach(policy, is_filtered=False)
    try:
        yield
    finally:
        os.access(LEAVE, os.F_OK)


def _attach(policy: Policy, is_filtered: bool) -> tuple[str, str]:
    """The tracer is not our child, so that the process keeps its id, its signals and its exit status.

    Gives the folders that the thread will write to.
    """
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise Unprotectable(f"that needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}")
    scratch, mirror = _make_folders(policy)
    (hears, answers), (waits, allows), thread = os.pipe(), os.pipe(), threading.get_native_id()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of forking among threads. The tracer takes none of their locks.
        middle = os.fork()
    if not middle:
        try:
            if not os.fork():
                _trace(thread, policy, scratch, mirror, is_filtered, waits, answers)
        finally:
            os._exit(0)
    os.close(answers)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(middle, 0)
    with open(hears) as lines:
        with contextlib.suppress(OSError, ValueError):  # Only Yama needs this.
            prctl(_SET_PTRACER, int(lines.readline()))
        os.write(allows, b".")
        answer = lines.readline()
    os.close(waits)
    os.close(allows)
    if answer != "\n":
        raise Unprotectable(answer.strip() or "the tracer did not start")
    return scratch, mirror


def _make_folders(policy: Policy) -> tuple[str, str]:
    """The first takes sockets, and so has a short path."""
    try:
        if policy.set_aside:
            os.makedirs(policy.set_aside, exist_ok=True)
        place = "/tmp" if policy.set_aside and os.access("/tmp", os.W_OK) else None
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="fakekernels-", dir=place))
        mirror = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=policy.set_aside or scratch)
    except OSError as error:
        raise Unprotectable(f"there is no folder for what is written ({error})") from None
    return scratch, os.path.realpath(mirror)


def _trace(thread: int, policy: Policy, scratch: str, mirror: str, is_filtered: bool, waits: int, answers: int) -> None:
    os.setsid()
    gc.freeze()
    sys.settrace(None)
    sys.setprofile(None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(number, signal.SIG_IGN)  # It ends when the last thread has.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {2, waits, answers}:
        with contextlib.suppress(OSError):
            os.close(descriptor)
    has_reported = not policy.set_aside

    def at_end(is_last: bool) -> None:
        nonlocal has_reported
        if not has_reported:
            has_reported = True
            with contextlib.suppress(OSError):
                os.write(2, os.fsencode(set_aside.summary(mirror, tracer.network.refused)))
                os.close(2)  # A reader must not wait for the program's daemons.
        if is_last:
            set_aside.remove_empty_folders(mirror)
            shutil.rmtree(scratch, ignore_errors=True)

    os.write(answers, b"%d\n" % os.getpid())
    os.read(waits, 1)
    try:
        tracer = Tracer(thread, policy, scratch, mirror, is_filtered)
    except OSError as error:
        has_reported = True
        at_end(True)
        os.write(answers, f"the kernel refuses ptrace ({error.strerror}), as it does under a debugger\n".encode())
        return
    os.write(answers, b"\n")
    try:
        tracer.run(at_end)
    except Exception:
        os.write(2, f"fakekernels: the protection has failed\n{traceback.format_exc()}".encode())
    finally:
        at_end(True)
