"""Keeps our calls from changing what `torch.library.get_ctx()` returns in other threads.

Torch holds the context in one global, which every call of a registered fake sets, and nearly every call is ours.
Any other is a user's fake, and the calls that it makes are marked as such.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fakekernels import compat
from fakekernels.dispatch.caller import stand_in
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.schemas import qualified

Getter = Callable[[], Any]


class _Thread(threading.local):
    getter: Getter | None = None


_thread = _Thread()


class _Module(ModuleType):
    """Overlays the global and does not replace it, since a call that is under way will write its old value back."""

    @property
    def global_ctx_getter(self) -> Getter:
        return _thread.getter or vars(self)["global_ctx_getter"]

    @global_ctx_getter.setter
    def global_ctx_getter(self, getter: Getter) -> None:
        vars(self)["global_ctx_getter"] = getter


class _Setting:
    """A class, since a generator would add to the time of every ruled call."""

    def __init__(self, getter: Getter, setting_of_global: Any) -> None:
        self._getter, self._setting_of_global = getter, setting_of_global

    def __enter__(self) -> None:
        if self._setting_of_global is not None:
            self._setting_of_global.__enter__()
            self._was_stand_in = stand_in(True)
        self._before, _thread.getter = _thread.getter, self._getter

    def __exit__(self, *error: Any) -> None:
        _thread.getter = self._before
        if self._setting_of_global is not None:
            stand_in(self._was_stand_in)
            self._setting_of_global.__exit__(*error)


def separate_contexts(choice: Choice, edits: Edits) -> None:
    set_global, names = compat.current("set_ctx_getter"), frozenset(map(qualified, choice.rules))

    def set_ctx_getter(ctx_getter: Getter) -> _Setting:
        # A user's fake may read the global from a thread that it starts.
        return _Setting(ctx_getter, None if _operator_name(ctx_getter) in names else set_global(ctx_getter))

    module, _ = compat.place_of("global_ctx_getter")
    edits.on_undo(setattr, module, "__class__", type(module))
    module.__class__ = _Module
    edits.replace("set_ctx_getter", set_ctx_getter)


def _operator_name(getter: Getter) -> str | None:
    try:
        return compat.qualified_name_of(compat.operator_of_context(getter()))
    except (AttributeError, RuntimeError):  # The getter for plain meta tensors only raises.
        return None


HOOKS = (
    Hook(
        "get_ctx",
        SERVE,
        separate_contexts,
        edits="fake_impl.set_ctx_getter",
        why="Keeps a rule from changing get_ctx() in other threads, and marks the calls within your fakes.",
    ),
)
