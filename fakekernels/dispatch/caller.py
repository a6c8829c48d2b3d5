"""Who makes a fake call. The hooks say so on the way in, since a fake kernel receives only its arguments."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fakekernels import compat
from fakekernels.compat import current_compile, forbids_graph_breaks, forbids_new_guards


class _Thread(threading.local):
    is_compiler = False
    is_uncacheable = False


_thread = _Thread()


class Caller(NamedTuple):
    # A decomposition or one of Inductor's passes, not the user's program. Generated code runs in the operator's place,
    # so they may use it in ways that its real kernel refuses.
    is_compiler: bool
    is_compiling: bool
    is_exporting: bool

    @property
    def is_torch_compile(self) -> bool:
        """Export also counts as a compile when strict, and always from torch 2.15."""
        return self.is_compiling and not self.is_exporting

    @property
    def may_break_graph(self) -> bool:
        return self.is_torch_compile and not forbids_graph_breaks()

    def may_guard(self, shape_env: Any) -> bool:
        """Where the user has promised a range, a guard that stock lacks is an error, even if it is eager's check."""
        if self.is_exporting or forbids_new_guards(shape_env):
            return False
        contexts = (each.symbolic_context for each in shape_env.tracked_fakes or ())
        constraints = (each for context in contexts for each in getattr(context, "constraint_sizes", None) or ())
        return all(each is None or each.warn_only for each in constraints)


def current_caller() -> Caller:
    return Caller(_thread.is_compiler, current_compile() is not None, torch.compiler.is_exporting())


def is_tracing() -> bool:
    return any(current_caller()) or compat.current("make_fx_tracer") is not None


def as_compiler(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before, _thread.is_compiler = _thread.is_compiler, True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_compiler = before


def keep_out_of_cache() -> None:
    """For an answer that another caller must not get. Nor is any call cached whose decomposition made this one."""
    _thread.is_uncacheable = True


def is_kept_out_of_cache() -> bool:
    return _thread.is_uncacheable


def as_cacheable(dispatch: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs one fake call, which starts out cacheable whatever the calls before it were."""
    is_outer_uncacheable, _thread.is_uncacheable = _thread.is_uncacheable, False
    try:
        return dispatch(*args, **kwargs)
    finally:
        _thread.is_uncacheable |= is_outer_uncacheable
