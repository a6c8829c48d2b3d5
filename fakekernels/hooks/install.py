"""Installs every hook or none, for the whole process. With some alone, a program could be worse off than on stock."""

from __future__ import annotations

import functools
import gc
import importlib
import threading
import warnings
from collections.abc import Collection
from typing import Any

import torch

from fakekernels import compat, versions
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.imports import can_be_imported, when_imported

# By the module of torch's that they wait for. They are named and not imported, since importing one resolves the
# private names that it uses, and those are tried first.
_HOOKS = {
    "torch": (
        "fake_mode.register_rules",
        "fake_mode.outrank_decompositions",
        "fake_mode.outrank_fast_paths",
        "fake_mode.hide_deferred_rules",
        "fake_mode.make_room_for_users",
        "fake_mode.notice_kernels",
        "get_ctx.separate_contexts",
        "decompositions.conform_traced",
        "decompositions.conform_dispatched",
        "control_flow.merge_branches",
        "control_flow.keep_carry_layouts",
        "recurrent.export_any_length",
        "recurrent.train_without_onednn",
        "sparse.count_entries",
        "dispatch_cache.key_dispatch_cache",
        "dispatch_cache.clear_dispatch_caches",
        "caches.tag_compile_caches",
    ),
    compat.SYMBOLIC_SHAPES: (
        "decompositions.conform_functionalized",
        "trials.try_doubted_calls",
        "out_tensors.keep_out_layouts",
        "traces.finish_graphs",
        "traces.note_contiguity",
        "tangents.lay_out_tangents",
        "install.add_fast_paths",
    ),
    compat.AOT_METADATA: ("tangents.keep_inner_strides",),
    compat.DTENSOR: ("dtensors.follow_shards",),
    compat.INDUCTOR_GRAPH: (
        "real_kernels.replace_wrong_lowerings",
        "inductor.conform_lowerings",
        "inductor.pin_layouts",
        "inductor.order_symbolic_strides",
        "inductor.broadcast_symbolic_ones",
        "inductor.resolve_branch_strides",
        "inductor_calls.mark_lowering",
    ),
    compat.INDUCTOR_COMPILE: ("inductor_calls.mark_passes",),
    compat.INDUCTOR_PATTERNS: ("inductor_calls.mark_patterns",),
    compat.INDUCTOR_WORKER: ("install.send_rules_to_worker",),
}


class _State:
    def __init__(self) -> None:
        self.edits = Edits()
        self.active: frozenset[str] | None = None
        self.is_fast = True
        self.warned: set[str] = set()


lock = threading.RLock()
_state = _State()


def active() -> frozenset[str] | None:
    return _state.active


def is_fast() -> bool:
    """Whether the fast paths are wanted with the rules."""
    return _state.is_fast


def has_private_names(module: str = "torch") -> bool:
    """Warns of any that have gone."""
    gone = compat.missing(module)
    if module == "torch":
        gone += [awaited for awaited in _HOOKS if awaited != module and not can_be_imported(awaited)]
    if gone:
        warn_once(f"the patch is off, because torch {torch.__version__} has no {', '.join(gone)}")
    return not gone


def activate(rules: frozenset[str] | None, fast: bool = True) -> None:
    """Exactly these rules, or stock for None. If it is interrupted, torch is left stock."""
    with lock:
        if rules is not None and (rules, fast) == (_state.active, _state.is_fast):
            return
        collects = gc.isenabled()
        try:
            # So many new objects would set off a full collection of all that torch has just loaded.
            gc.disable()
            _remove_hooks()
            if rules is not None:
                _state.is_fast = fast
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
    _state.edits.undo()


def _is_tested() -> bool:
    return versions.OLDEST_TESTED <= versions.TORCH <= versions.NEWEST_TESTED and not versions.IS_SNAPSHOT


def _install_hooks(rules: frozenset[str]) -> None:
    if not _is_tested():
        tested = " to ".join(".".join(map(str, each)) for each in (versions.OLDEST_TESTED, versions.NEWEST_TESTED))
        warn_once(
            f"torch {torch.__version__} is untested (tested: {tested}); `fakekernels check` tries the rules on it"
        )
    _state.active = rules
    for module in _HOOKS:
        if _state.active is not None:
            when_imported(module, functools.partial(_install_for, module), _state.edits)


def _install_for(module: str) -> None:
    with lock:
        if _state.active is None:
            return
        if not has_private_names(module):
            _remove_hooks()
            return
        for hook in _HOOKS[module]:
            home, _, name = hook.partition(".")
            try:
                getattr(importlib.import_module(f"fakekernels.hooks.{home}"), name)(_state.active, _state.edits)
            except (AttributeError, KeyError, TypeError) as error:
                _remove_hooks()
                warn_once(f"the patch is off, because torch {torch.__version__} has changed what {name} edits: {error}")
                return


def warn_once(message: str) -> None:
    if message not in _state.warned:
        _state.warned.add(message)
        warnings.warn(f"fakekernels: {message}", RuntimeWarning, stacklevel=3)


def add_fast_paths(ops: Collection[str], edits: Edits) -> None:
    """The rules do without them."""
    if not (_state.is_fast and _is_tested()):
        return
    own = Edits()
    edits.on_undo(own.undo)
    try:
        importlib.import_module("fakekernels.hooks.fast.switch").install(ops, own)
    except (AttributeError, ImportError, KeyError) as error:
        own.undo()
        warn_once(f"the fast paths are off, because torch {torch.__version__} has changed what they use: {error}")


def send_rules_to_worker(ops: Collection[str], edits: Edits) -> None:
    """Inductor may compile in another process, which has imported nothing of ours."""
    job = functools.partial(_compile_in_worker, frozenset(ops), _state.is_fast)
    edits.replace("compile_in_worker", staticmethod(job))


def _compile_in_worker(rules: frozenset[str], fast: bool, /, *args: Any, **kwargs: Any) -> Any:
    """The worker's next job may come from a parent that has gone back to stock."""
    activate(None)
    job = compat.current("compile_in_worker")
    try:
        activate(rules, fast)
        return job(*args, **kwargs)
    finally:
        activate(None)
