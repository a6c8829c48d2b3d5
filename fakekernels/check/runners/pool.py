"""Worker processes in which a kernel that crashes or hangs costs one step of one task."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch

from fakekernels import startup

Task = TypeVar("Task")
Result = TypeVar("Result")
_is_ours = False
_OUTSIDE_STEPS = -1
_IDLE = _OUTSIDE_STEPS, 0.0, False, False  # The step, when it began, whether it is real, and whether a fake runs.


class StepLost(Exception):
    """An earlier attempt at this step killed its process. The message says how."""

    def __init__(self, cause: str, in_fake: bool = False) -> None:
        super().__init__(cause, in_fake)
        self.cause, self.in_fake = cause, in_fake

    def __str__(self) -> str:
        return self.cause

    def blame(self) -> str:
        """For a step that runs a real kernel."""
        return f"{'a fake kernel' if self.in_fake else 'the real kernel'} {self.cause}"


class StepFailed(StepLost):
    """A step that had a process of its own raised. A kernel's errors are caught before, so this one is ours."""

    def blame(self) -> str:
        return f"fakekernels itself {self.cause}"


Losses = dict[tuple[int, bool], StepLost]  # By the number of the step, and whether it was real.


class WorkerFailed(RuntimeError):
    """A task failed outside any step, so the run cannot be trusted."""


class Steps:
    """Marks the risky steps of a task. A task must take the same steps each time it is run."""

    def __init__(
        self, lost: Losses | None = None, position: Any = None, isolate: bool = False, descriptor: int = -1
    ) -> None:
        self.descriptor = descriptor  # That of the worker's pipe.
        self._lost = lost or {}
        self._position = position or list(_IDLE)
        self.in_worker = position is not None
        self._isolate = isolate
        self._taken = 0

    def run(self, function: Callable[[], Result], *, real: bool = False) -> Result:
        """`real` marks a step that runs a real kernel, which may write out of bounds and yet return."""
        number = self._taken
        self._taken += 1
        # A kernel that reads out of bounds may answer otherwise on another attempt, and so shift the numbers.
        if (number, real) in self._lost:
            raise self._lost[number, real]
        self._position[1:] = time.monotonic(), real, False
        self._position[0] = number
        try:
            return in_child(function) if real and self._isolate else function()
        finally:
            if self.in_worker:
                _abort_if_gpu_is_spoilt()
            self._position[0] = _OUTSIDE_STEPS

    @contextlib.contextmanager
    def in_fake(self) -> Iterator[None]:
        """For a real step that runs fakes too, so that a death is blamed on the right side."""
        self._position[3] = True
        try:
            yield
        finally:
            self._position[3] = False


def _abort_if_gpu_is_spoilt() -> None:
    """A failed device-side assertion spoils every later call, so it counts as a crash."""
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os.abort()


def in_child(function: Callable[[], Result]) -> Result:
    """Raises StepLost if it crashes or raises."""
    global _is_ours
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            _is_ours = True
            faulthandler.disable()
            torch.set_num_threads(1)  # The parent's OpenMP threads do not exist here.
            with open(writer, "wb") as pipe:
                try:
                    pipe.write(pickle.dumps((True, function())))
                except Exception as error:
                    pipe.write(pickle.dumps((False, repr(error))))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) or not answer:
        raise StepLost(_describe_exit(code))
    has_returned, result = pickle.loads(answer)
    if not has_returned:
        raise StepFailed(f"failed with {result}")
    return result


def _describe_exit(code: int) -> str:
    return f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"


def is_our_process() -> bool:
    """Whether the checker has forked this process for calls of its own, or one that this comes from."""
    return _is_ours


def _serve(work: Callable[[Any, Steps], Any], pipe: Connection, position: Any, parent: int | None) -> None:
    global _is_ours
    _is_ours = True
    os.environ.pop(startup.WATCH, None)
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
    while parent in (None, os.getppid()):
        if pipe.poll(1):
            task, lost, isolate = pipe.recv()
            try:
                pipe.send((True, work(task, Steps(lost, position, isolate, pipe.fileno()))))
            except Exception:
                pipe.send((False, traceback.format_exc()))


class _Job:
    def __init__(self, task: Any, can_isolate: bool) -> None:
        self.task = task
        self.lost: Losses = {}
        self.can_isolate = can_isolate
        self.is_retry = False

    def note_death(self, step: int, was_real: bool, cause: StepLost) -> None:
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
        self.position = context.RawArray("d", _IDLE)
        self.pipe, far_end = context.Pipe()
        # A fork holds both ends of its pipe, so that only its parent's id tells it when to stop.
        parent = os.getpid() if context.get_start_method() == "fork" else None
        self.process = context.Process(target=_serve, args=(work, far_end, self.position, parent))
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


def _fresh_context() -> Any:
    """On a GPU each failed assertion costs a worker, so they come from a server that has imported torch."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fakekernels.check.sweep.full_runs"])  # Inductor and OpInfo would start CUDA.
    return context


def run_tasks(
    work: Callable[[Task, Steps], Result], tasks: Iterable[Task], *, jobs: int, timeout: float, fork: bool
) -> Iterator[Result]:
    """Yield `work(task, steps)` for each task, as each finishes. `timeout` is in seconds a step."""
    fork = fork and sys.platform == "linux"
    context = multiprocessing.get_context("fork") if fork else _fresh_context()
    waiting = (_Job(task, can_isolate=fork) for task in tasks)
    workers: list[_Worker] = []
    try:
        for job in itertools.islice(waiting, jobs):
            workers.append(_Worker(context, work, job))
        while workers:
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
                            if following := next(waiting, None):
                                worker.begin(following)
                                continue
                        elif worker.job.is_retry:
                            raise WorkerFailed(result)
                        else:  # A kernel may have written over the interpreter's memory.
                            cause = "failed"
                elif worker.is_stuck(timeout):
                    cause = f"hung for over {timeout:.0f} s"
                else:
                    continue
                worker.stop()
                workers.remove(worker)
                if cause:
                    step, _, was_real, in_fake = worker.position
                    worker.job.note_death(int(step), bool(was_real), StepLost(cause, bool(in_fake)))
                    workers.append(_Worker(context, work, worker.job))
    finally:
        for worker in workers:
            worker.stop()
