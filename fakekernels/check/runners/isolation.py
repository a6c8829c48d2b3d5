"""Runs a user's kernels on inputs that their program never gave them. No crash, hang or write is the program's."""

from __future__ import annotations

import functools
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Generic

import torch

from fakekernels import compat
from fakekernels.check.model.calls import Call, leaves
from fakekernels.check.runners.fake import warm_up
from fakekernels.check.runners.pool import Result, StepFailed, StepLost, Steps, Task, in_child, run_tasks
from fakekernels.check.runners.registered import is_its_own_fake
from fakekernels.dry_cuda.state import allow_forks
from fakekernels.protection import repeats
from fakekernels.schemas import is_custom

PATIENCE = 5.0  # Seconds, for a call on small inputs.
_MOST_HANGS, _MOST_CRASHES = 2, 25
_running: list[Steps] = []


def can_fork(device: str | None) -> bool:
    """A real accelerator's context does not survive a fork."""
    return sys.platform == "linux" and device is not None and (allow_forks() or device == "cpu")


def can_vary(device: str) -> bool:
    """Whether calls that may be invalid can be tried. On a real accelerator, one would spoil all that follow."""
    return device == "cpu" or can_fork(device)


def forks_can_differentiate() -> bool:
    """On a build for an accelerator, autograd refuses to run in a process that was forked after a backward pass."""
    if sys.platform != "linux":
        return False
    with _children_reapable():
        try:
            return in_child(lambda: torch.ones((), requires_grad=True, device="cpu").backward() is None)
        except StepLost:
            return False


def isolated(
    work: Callable[[Task, Steps], Result],
    tasks: Iterable[Task],
    device: str | None,
    jobs: int = 1,
    timeout: float = PATIENCE,
) -> Generator[Result, None, None]:
    """As `run_tasks`, for work that cannot be pickled. Where there is no fork, it runs in this process."""
    if not can_fork(device):
        yield from (work(task, Steps()) for task in tasks)
        return
    remaining = iter(tasks)
    if not (first := list(itertools.islice(remaining, 1))):
        return
    warm_up()
    with _children_reapable():
        yield from run_tasks(work, itertools.chain(first, remaining), jobs=jobs, timeout=timeout, fork=True)


@contextmanager
def _children_reapable() -> Iterator[None]:
    """While a program ignores SIGCHLD, no child has an exit status."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGCHLD) is not signal.SIG_IGN:
        yield
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)


@contextmanager
def writes_discarded() -> Iterator[None]:
    """For repeats in the caller's own thread, which therefore runs their backward passes too."""
    with repeats.protect_thread(_compile_caches()), torch.autograd.set_multithreading_enabled(False):
        yield


def shielding_fake(call: Call) -> AbstractContextManager[None]:
    """For a fake call that may do what the real kernel does: it is that kernel, or it gets the program's paths."""
    has_path = any(isinstance(each, str) and os.path.exists(each) for each in leaves(call[1:]))
    is_risky = is_custom(call.op) and (has_path or is_its_own_fake(call.overload))
    return writes_discarded() if is_risky and not _running else nullcontext()


def _compile_caches() -> list[str]:
    """A kernel may be compiled on first use, and the process remembers where it has put the code."""
    triton = os.path.join(os.environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton")
    chosen = (os.environ.get(f"{each}_DIR") for each in ("TORCHINDUCTOR_CACHE", "TRITON_CACHE", "TORCH_EXTENSIONS"))
    return [os.path.realpath(each) for each in (compat.inductor_default_cache(), triton, *chosen) if each]


class GivenUp(StepLost):
    """Too many calls before this one have crashed or hung."""


class Sandbox(Generic[Task, Result]):
    """Calls a function in a process of its own, which is forked on the first call and again after each crash.

    The function need not be picklable, but its argument and result must be. A call that is lost raises StepLost.
    If `device` is None, or cannot be used after a fork, the function runs in this process.
    What it writes is discarded and it reaches no server, unless it `is_ours` and so does neither.
    """

    def __init__(
        self, function: Callable[[Task], Result], device: str | None, timeout: float = PATIENCE, is_ours: bool = False
    ) -> None:
        self._is_protected, self._is_forked, self._stack = is_ours, can_fork(device), ExitStack()
        self.losses: list[StepLost] = []
        self._function = function
        self._mailbox: list[tuple[Task]] = []
        self._answers = isolated(self._work, iter(self._mailbox.pop, None), device, 1, timeout)

    def __enter__(self) -> Sandbox[Task, Result]:
        if not (self._is_protected or self._is_forked):
            self._stack.enter_context(writes_discarded())
        return self

    def __exit__(self, *error: Any) -> None:
        with self._stack:
            self._answers.close()

    def __call__(self, item: Task) -> Result:
        hangs = sum(each.cause.startswith("hung") for each in self.losses)
        if hangs >= _MOST_HANGS or len(self.losses) >= _MOST_CRASHES:
            raise GivenUp(f"{self.losses[-1].cause} too often", self.losses[-1].in_fake)
        self._mailbox.append((item,))
        result, lost = next(self._answers)
        if lost:
            self.losses.append(lost)
            raise lost
        return result

    def _work(self, mail: tuple[Task], steps: Steps) -> tuple[Any, StepLost | None]:
        if self._is_forked and not self._is_protected:
            repeats.protect_fork(_compile_caches(), [steps.descriptor])
            self._is_protected = True
        _running.append(steps)
        try:
            return steps.run(functools.partial(self._function, *mail), real=True), None
        except StepLost as lost:
            return None, lost
        except Exception as error:
            return None, StepFailed(f"failed with {error!r}")
        finally:
            _running.pop()

    def surviving(self, items: Iterable[Task]) -> Iterator[Result]:
        """The results of those calls that are not lost."""
        for item in items:
            with suppress(StepLost):
                yield self(item)


def once(function: Callable[[], Result], device: str | None, timeout: float = PATIENCE) -> Result:
    with Sandbox[None, Result](lambda _: function(), device, timeout) as run:
        return run(None)


def in_fake() -> AbstractContextManager[None]:
    """Within a sandbox, so that a death is blamed on the right side."""
    return _running[-1].in_fake() if _running else nullcontext()


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task], device: str, jobs: int) -> Iterator[Result]:
    """For work that runs real kernels only in sandboxes. The results come in any order."""
    if min(jobs, len(tasks)) < 2:
        return map(work, tasks)
    return isolated(lambda at, steps: work(tasks[at]), range(len(tasks)), device, jobs)
