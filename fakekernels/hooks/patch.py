"""Turns the rules on and off, for the whole process."""

from __future__ import annotations

import functools
import gc
import importlib
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fakekernels import schemas, versions
from fakekernels.hooks.edits import Journal
from fakekernels.hooks.imports import when_imported
from fakekernels.kernels import catalogue

# Named, not imported: a private name that a hook imports may be gone, and that must cost this hook alone.
_HOOKS = (
    ("fake_mode", "register_rules"),
    ("fake_mode", "make_room_for_users"),
    ("fake_mode", "outrank_decompositions"),
    ("fake_mode", "outrank_fast_paths"),
    ("overrides", "notice_meta_kernels"),
    ("context", "separate_contexts"),
    ("decompositions", "conform_traced"),
    ("decompositions", "conform_dispatched"),
    ("control_flow", "merge_branches"),
    ("control_flow", "keep_carry_layouts"),
    ("dispatch_cache", "key_dispatch_cache"),
    ("dispatch_cache", "clear_dispatch_caches"),
    ("caches", "tag_compile_caches"),
)
# These wait for a module that is too slow to import ourselves.
_LATE_HOOKS = {
    "torch._inductor.graph": (
        ("inductor", "conform_lowerings"),
        ("inductor", "order_symbolic_strides"),
        ("inductor", "resolve_branch_strides"),
    ),
    "torch._inductor.compile_fx_subproc": (("compile_worker", "send_rules"),),
}
SKIP_VARIABLE = "FAKEKERNELS_SKIP"


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.undo = Journal()
        self.active: frozenset[str] | None = None
        self.suspensions: set[object] = set()
        self.before_suspension: frozenset[str] | None = None
        self.warned: set[str] = set()


_state = _State()


def enable(skip: Any = ()) -> None:
    """Turn the rules on, but for the operators in `skip` and in FAKEKERNELS_SKIP, which stay stock.

    `skip` is one operator or several: a name such as "_fft_c2c" or "aten.sort.stable", a glob, or the operator itself.
    """
    single = isinstance(skip, (str, torch._ops.OpOverload, torch._ops.OpOverloadPacket))
    skipped = _matching_rules([skip] if single else skip)
    for name in os.environ.get(SKIP_VARIABLE, "").replace(",", " ").split():
        try:
            skipped |= _matching_rules([name])
        except ValueError as error:
            _warn_once(f"{SKIP_VARIABLE}: {error}")
    activate(catalogue.ruled_overloads() - skipped)


def disable() -> None:
    """Restore stock torch. Functions that are already compiled keep their code until `torch.compiler.reset()`."""
    activate(None)


def is_enabled() -> bool:
    return _state.active is not None


def active_rules() -> frozenset[str]:
    return _state.active or frozenset()


@contextmanager
def disabled() -> Iterator[None]:
    """Stock torch, in every thread, until the last such block has ended."""
    block = object()
    try:
        with _state.lock:
            if not _state.suspensions:
                _state.before_suspension = _state.active
            _state.suspensions.add(block)
            disable()
        yield
    finally:
        with _state.lock:
            if block in _state.suspensions:
                _state.suspensions.remove(block)
                activate(None if _state.suspensions else _state.before_suspension)


def _matching_rules(operators: Iterable[Any]) -> set[str]:
    matched: set[str] = set()
    for operator in operators:
        glob = schemas.glob_of(operator)
        found = {op for op in catalogue.ruled_overloads() if schemas.matches_overload(op, glob)}
        if not found:
            _require_operator(glob)
        matched |= found
    return matched


def _require_operator(glob: str) -> None:
    """An operator without a rule is stock already; a name that matches none is a mistake."""
    import difflib

    known = [schemas.dotted(name) for name in torch._C._dispatch_get_all_op_names()]
    if not any(schemas.matches_overload(op, glob) for op in known):
        near = difflib.get_close_matches(
            glob.removeprefix("aten."), {op.split(".")[1] for op in catalogue.ruled_overloads()}
        )
        raise ValueError(f"{glob!r} matches no operator." + (f" Near names: {', '.join(near)}." if near else ""))


def activate(rules: frozenset[str] | None) -> None:
    """Exactly these rules, or stock for None. If it is interrupted, torch is left stock."""
    with _state.lock:
        if rules is not None and rules == _state.active:
            return
        collects = gc.isenabled()
        try:
            # So many new objects would set off a full collection of all that torch has just loaded.
            gc.disable()
            _remove_hooks()
            if rules is not None:
                _install_hooks(rules)
            _resume_collector(collects)
        except BaseException:
            _resume_collector(collects)
            _remove_hooks()
            raise


def _resume_collector(was_on: bool) -> None:
    if was_on:
        gc.enable()


def _remove_hooks() -> None:
    _state.active = None
    _state.undo.roll_back()


def _install_hooks(rules: frozenset[str]) -> None:
    if not versions.OLDEST_TESTED <= versions.TORCH <= versions.NEWEST_TESTED:
        tested = " to ".join(".".join(map(str, each)) for each in (versions.OLDEST_TESTED, versions.NEWEST_TESTED))
        _warn_once(
            f"torch {torch.__version__} is untested (tested: {tested}); `fakekernels check` tries the rules on it"
        )
    _state.active = rules
    _install(_HOOKS)
    for awaited, hooks in _LATE_HOOKS.items():
        when_imported(awaited, functools.partial(_install, hooks), _state.undo)


def _install(hooks: Iterable[tuple[str, str]]) -> None:
    with _state.lock:
        if _state.active is None:
            return
        for module, name in hooks:
            before = len(_state.undo.steps)
            try:
                getattr(importlib.import_module(f"fakekernels.hooks.{module}"), name)(_state.active, _state.undo)
            except (AttributeError, ImportError, KeyError, TypeError) as error:
                _state.undo.roll_back(keep=before)
                _warn_once(
                    f"the hook {name} is off, because torch {torch.__version__} has changed what it edits: {error}"
                )


def _warn_once(message: str) -> None:
    if message not in _state.warned:
        _state.warned.add(message)
        warnings.warn(f"fakekernels: {message}", RuntimeWarning, stacklevel=3)
