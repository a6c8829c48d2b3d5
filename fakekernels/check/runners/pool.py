"""Worker processes in which a kernel that crashes or hangs costs one step of one task."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")
_OUTSIDE_STEPS = -1


class StepLost(Exception):
    """An earlier attempt at this step killed its process. The message says how."""


class WorkerFailed(RuntimeError):
    """A task failed outside any step, so the run cannot be trusted."""


class Steps:
    """Marks the risky steps of a task. A task must take the same steps each time it is run."""

    def __init__(
        self, lost: dict[tuple[int, bool], str] | None = None, position: Any = None, isolate: bool = False
    ) -> None:
        self._lost = lost or {}
        self._position = position or [_OUTSIDE_STEPS, 0.0, False]
        self.in_worker = position is not None
        self._isolate = isolate
        self._taken = 0

    def run(self, function: Callable[[], Result], *, real: bool = False) -> Result:
        """`real` marks a step that runs a real kernel, which may write out of bounds and yet return."""
        number = self._taken
        self._taken += 1
        # A kernel that reads out of bounds may answer otherwise on another attempt, and so shift the numbers.
        if (number, real) in self._lost:
            raise StepLost(self._lost[number, real])
        self._position[1:] = time.monotonic(), real
        self._position[0] = number
        try:
            return in_child(function) if real and self._isolate else function()
        finally:
            self._position[0] = _OUTSIDE_STEPS


def in_child(function: Callable[[], Result], seconds: int = 0) -> Result:
    """Raises StepLost if it crashes, raises, or takes longer than `seconds`."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            torch.set_num_threads(1)  # The parent's OpenMP threads do not exist here.
            with open(writer, "wb") as pipe:
                pickle.dump(function(), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise StepLost(_describe_exit(code))
    return pickle.loads(answer)


def _describe_exit(code: int) -> str:
    return f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"


def _serve(work: Callable[[Any, Steps], Any], pipe: Connection, position: Any, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgid"):
        import resource

        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    torch.set_num_threads(1)
    gc.freeze()  # Collections would otherwise walk, and so copy, all that was inherited.
    # LAPACK and glibc complain about probes on the raw descriptors.
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
    while os.getppid() == parent:
        if pipe.poll(1):
            task, lost, isolate = pipe.recv()
            try:
                pipe.send((True, work(task, Steps(lost, position, isolate))))
            except Exception:
                pipe.send((False, traceback.format_exc()))


class _Job:
    def __init__(self, task: Any, can_isolate: bool) -> None:
        self.task = task
        self.lost: dict[tuple[int, bool], str] = {}
        self.can_isolate = can_isolate
        self.is_retry = False

    def note_death(self, step: int, was_real: bool, cause: str) -> None:
        """A kernel that wrote out of bounds can bring the process down later, in innocent code.

        So any other step is blamed only on a second try, in which each real kernel has a process of its own.
        """
        if step != _OUTSIDE_STEPS and (was_real or self.is_retry):
            # Without this step, later ones have other numbers.
            self.lost = {key: why for key, why in self.lost.items() if key[0] < step} | {(step, was_real): cause}
        elif self.is_retry:
            raise WorkerFailed(f"a worker {cause} outside any kernel, while on {str(self.task)[:200]}")
        else:
            self.is_retry = True
            if self.can_isolate:  # Isolated, other steps may be lost, and the numbers would no longer match.
                self.lost.clear()


class _Worker:
    def __init__(self, context: Any, work: Callable[[Any, Steps], Any], job: _Job) -> None:
        self.position = context.RawArray("d", [_OUTSIDE_STEPS, 0.0, False])
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, far_end, self.position, os.getpid()))
        self.process.start()
        far_end.close()
        self.begin(job)

    def begin(self, job: _Job) -> None:
        self.job = job
        with contextlib.suppress(ConnectionError):  # A death shows when the answer is read.
            self.pipe.send((job.task, job.lost, job.is_retry and job.can_isolate))

    def is_stuck(self, timeout: float) -> bool:
        return self.position[0] != _OUTSIDE_STEPS and time.monotonic() - self.position[1] > timeout

    def stop(self) -> None:
        with contextlib.suppress(AttributeError, OSError):  # A hung kernel may be in a child of the worker.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def cause_of_death(self) -> str:
        self.process.join()
        return _describe_exit(self.process.exitcode)


def run_tasks(
    work: Callable[[Task, Steps], Result], tasks: Iterable[Task], *, jobs: int, timeout: float, fork: bool
) -> Iterator[Result]:
    """Yield `work(task, steps)` for each task, as each finishes. `timeout` is in seconds a step."""
    fork = fork and sys.platform == "linux"
    context = multiprocessing.get_context("fork" if fork else "spawn")
    waiting = deque(_Job(task, can_isolate=fork) for task in tasks)
    workers: list[_Worker] = []
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                workers.append(_Worker(context, work, waiting.popleft()))
            ready = wait([worker.pipe for worker in workers], timeout=min(timeout, 1.0))
            for worker in list(workers):
                cause = None
                if worker.pipe in ready:
                    try:
                        succeeded, result = worker.pipe.recv()
                    except (EOFError, ConnectionError):
                        cause = worker.cause_of_death()
                    else:
                        if succeeded:
                            yield result
                            if waiting:
                                worker.begin(waiting.popleft())
                                continue
                        elif worker.job.is_retry:
                            raise WorkerFailed(result)
                        else:  # A kernel may have written over the interpreter's memory.
                            cause = "failed"
                elif worker.is_stuck(timeout):
                    cause = f"hung for over {timeout:g} s"
                else:
                    continue
                worker.stop()
                workers.remove(worker)
                if cause:
                    worker.job.note_death(int(worker.position[0]), bool(worker.position[2]), cause)
                    waiting.appendleft(worker.job)
    finally:
        for worker in workers:
            worker.stop()
