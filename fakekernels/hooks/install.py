"""Installs the hooks, for the whole process. With some of those for the rules alone, a program could be worse off."""

from __future__ import annotations

import functools
import gc
import threading
import warnings
from typing import Any

import torch

from fakekernels import compat, versions
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import FAST, SERVE, WORKAROUND, Choice, Hook
from fakekernels.hooks.imports import can_be_imported, when_imported

_TORCH_HAS_CHANGED = (AttributeError, ImportError, LookupError, TypeError, ValueError)


class _State:
    def __init__(self) -> None:
        self.edits = Edits()
        self.choice: Choice | None = None
        self.failed: set[str] = set()  # The hooks that have gone off alone.
        self.warned: set[str] = set()


lock = threading.RLock()
_state = _State()


def active() -> Choice | None:
    return _state.choice


def is_on(hook: Hook) -> bool:
    """It may still be waiting for its module."""
    return _state.choice is not None and hook.is_in(_state.choice) and hook.name not in _state.failed


@functools.cache
def all_hooks() -> tuple[Hook, ...]:
    """Importing their modules resolves private names, so ask `can_serve` first."""
    from fakekernels.hooks import conform, fast, serve, workarounds

    return *serve.HOOKS, _WORKER, *conform.HOOKS, *workarounds.HOOKS, fast.HOOK


def can_serve(module: str = "torch") -> bool:
    """Whether that part of torch has all that the rules need of it. If not, this warns."""
    if module == "torch" and _state.choice is not None:  # It was asked before our wrappers went in.
        return True
    changes = compat.changes(module)
    if module == "torch":
        needed = (each for each, names in compat.GROUPS.items() if names and each != module)
        changes += [f"has no {each}" for each in needed if not can_be_imported(each)]
    if changes:
        warn_once(f"the patch is off, because torch {torch.__version__} {', and '.join(changes)}")
    return not changes


def activate(choice: Choice | None) -> None:
    """Exactly this, or stock for None. If it is interrupted, torch is left stock."""
    with lock:
        if choice is not None and choice == _state.choice:
            return
        collects = gc.isenabled()
        try:
            # So many new objects would set off a full collection of all that torch has just loaded.
            gc.disable()
            _remove_hooks()
            if choice is not None:
                _install_hooks(choice)
            _resume_collector(collects)
        except BaseException:
            _resume_collector(collects)
            _remove_hooks()
            raise


def _resume_collector(was_on: bool) -> None:
    if was_on:
        gc.enable()


def _remove_hooks() -> None:
    _state.choice = None
    _state.failed.clear()
    _state.edits.undo()


def _install_hooks(choice: Choice) -> None:
    _state.choice = choice
    for module in compat.GROUPS:
        if _state.choice is not None and any(each.waits_for == module and is_on(each) for each in all_hooks()):
            when_imported(module, functools.partial(_install_for, module), _state.edits)
    if _state.choice is not None and not versions.is_tested():
        tested = " to ".join(".".join(map(str, each)) for each in (versions.OLDEST_TESTED, versions.NEWEST_TESTED))
        warn_once(
            f"torch {torch.__version__} is untested (tested: {tested}); `fakekernels check` tries the rules on it"
        )


def _install_for(module: str) -> None:
    with lock:
        if _state.choice is not None and not can_serve(module):
            _remove_hooks()
        for hook in all_hooks():
            if _state.choice is not None and hook.waits_for == module and is_on(hook):
                _install(hook, _state.choice)


def _install(hook: Hook, choice: Choice) -> None:
    own = Edits()
    _state.edits.on_undo(own.undo)
    try:
        if changes := compat.changes(hook.name):
            raise compat.MissingName(f"it {', and '.join(changes)}")
        hook.install(choice, own)
    except _TORCH_HAS_CHANGED as error:
        if hook.group in (WORKAROUND, FAST):
            own.undo()
            _state.failed.add(hook.name)
        else:
            _remove_hooks()
        what = {WORKAROUND: f"the workaround {hook.name} is", FAST: "the fast paths are"}.get(
            hook.group, "the patch is"
        )
        warn_once(f"{what} off, because torch {torch.__version__} has changed under the hook {hook.name}: {error}")


def warn_once(message: str) -> None:
    if message not in _state.warned:
        _state.warned.add(message)
        warnings.warn(f"fakekernels: {message}", RuntimeWarning, stacklevel=3)


def _send_choice_to_worker(choice: Choice, edits: Edits) -> None:
    edits.replace("compile_in_worker", staticmethod(functools.partial(_compile_in_worker, choice)))


def _compile_in_worker(choice: Choice, /, *args: Any, **kwargs: Any) -> Any:
    """The worker's next job may come from a parent that has gone back to stock."""
    activate(None)
    job = compat.current("compile_in_worker")
    try:
        activate(choice)
        return job(*args, **kwargs)
    finally:
        activate(None)


_WORKER = Hook(
    "compile_worker",
    SERVE,
    _send_choice_to_worker,
    edits="Inductor's compile subprocess",
    why="Turns the same hooks on there, under TORCHINDUCTOR_FX_COMPILE_MODE=subprocess.",
    waits_for=compat.INDUCTOR_WORKER,
    is_for_workarounds=True,
)
