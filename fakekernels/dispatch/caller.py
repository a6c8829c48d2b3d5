"""Who makes a fake call. The hooks say so on the way in, since a fake kernel receives only its arguments."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from fakekernels import compat
from fakekernels.compat import current_compile, forbids_graph_breaks, forbids_new_guards
from fakekernels.dispatch.doubts import doubted
from fakekernels.dispatch.standing import Standing, standing

_CONDITIONAL = frozenset({"cond", "switch", "while_loop", "while_loop_stack_output"})


class _Thread(threading.local):
    is_compiler = False
    is_stand_in = False
    is_uncacheable = False


_thread = _Thread()


class Caller(NamedTuple):
    # A decomposition or one of Inductor's passes, not the user's program. Generated code runs in the operator's place,
    # so they may use it in ways that its real kernel refuses.
    is_compiler: bool
    is_compiling: bool
    is_exporting: bool
    is_stand_in: bool  # A user's fake, or a decomposition above autograd, which only works out another call's results.

    @property
    def is_torch_compile(self) -> bool:
        """Export also counts as a compile when strict, and always from torch 2.15."""
        return self.is_compiling and not self.is_exporting

    @property
    def is_own_line(self) -> bool:
        """Whether torch.compile may be tracing a call that eager would make."""
        return self.is_torch_compile and not (self.is_compiler or self.is_stand_in)

    @property
    def may_break_graph(self) -> bool:
        return self.is_torch_compile and not forbids_graph_breaks()

    def may_guard(self, shape_env: Any) -> bool:
        """Where the user has promised a range, a guard that stock lacks is an error, even if it is eager's check."""
        if self.is_exporting or forbids_new_guards(shape_env) or self.is_stand_in or is_conditional():
            return False
        if doubted(shape_env) and standing() is not Standing.LINE:  # A later pass may be in such a branch again.
            return False
        return all(each is None or each.warn_only for each in size_constraints(shape_env))


def size_constraints(shape_env: Any) -> Iterator[Any]:
    """What the user has promised of each size of each input, or None."""
    for each in shape_env.tracked_fakes or ():
        yield from getattr(each.symbolic_context, "constraint_sizes", None) or ()


def current_caller() -> Caller:
    is_compiling = current_compile() is not None
    return Caller(_thread.is_compiler, is_compiling, torch.compiler.is_exporting(), _thread.is_stand_in)


def is_conditional() -> bool:
    """Whether Dynamo is in a branch or a loop's body. Its checks need not hold at sizes for which it does not run."""
    return not _CONDITIONAL.isdisjoint(compat.dynamo_subgraphs() or ())


def is_tracing() -> bool:
    return any(current_caller()._replace(is_stand_in=False)) or compat.current("make_fx_tracer") is not None


def as_compiler(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before, _thread.is_compiler = _thread.is_compiler, True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_compiler = before


def stand_in(is_stand_in: bool) -> bool:
    """Returns what to put back."""
    before, _thread.is_stand_in = _thread.is_stand_in, is_stand_in
    return before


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
