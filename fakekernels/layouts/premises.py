"""What a rule's answer rests on, where sizes are symbolic.

A trace is reused at other sizes, so each fact that was read off the example values must end in a guard or be shown
to need none. A rule only notes such facts; `dispatch/guards.py` decides.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from fakekernels import compat

Bool = Any  # A bool or a torch.SymBool.


class Undecided(Exception):
    """The answer turns on a size that depends on data."""


class _Current(threading.local):
    premises: Premises | None = None


_current = _Current()


class Premises:
    """Collects the conditions that are noted within its `with` block. Each holds for the example values."""

    __slots__ = ("_outer", "cases", "checks", "has_stocks_guards", "may_guard", "orders", "reads_storage")

    def __init__(self, may_guard: Callable[[Any], bool]) -> None:
        self.may_guard = may_guard
        self.checks: list[Bool] = []  # Where one fails, eager refuses the call.
        self.cases: list[Bool] = []  # Where one fails, the answer may be untrue in any way.
        self.orders: list[Bool] = []  # Where one fails, eager only orders the dims otherwise.
        self.reads_storage = False  # The answer rests on more than the arguments' sizes, strides and offsets.
        self.has_stocks_guards = False  # The rule has run stock's fake.

    def __enter__(self) -> None:
        self._outer, _current.premises = _current.premises, self

    def __exit__(self, *error: Any) -> None:
        _current.premises = self._outer

    def open_checks(self) -> list[Bool]:
        """Those that no guard covers, and that a guard could."""
        return [each for each in self.checks if each.node.hint is not None and not is_known(each)]

    def guards_at_once(self, check: Bool) -> bool:
        """A check is exact only within the case that it was made for, and data has no example to show the case."""
        return not self.cases and check.node.hint is not None and self.may_guard(check.node.shape_env)


def is_known(condition: Bool) -> bool:
    """Whether it holds at all sizes that the guards so far let through."""
    if type(condition) is bool:
        return condition
    return compat.statically_known_true(condition)


def note_check(condition: Bool) -> None:
    premises = _current.premises
    if premises is None or premises.guards_at_once(condition):
        compat.guard(condition)
    elif not is_known(condition):
        premises.checks.append(condition)


def note_case(condition: Bool, *, is_order: bool = False) -> None:
    premises = _current.premises
    if premises is None:  # A user's fake kernel has called a named layout.
        compat.guard(condition)
    elif not is_known(condition):
        (premises.orders if is_order else premises.cases).append(condition)


def storage_capacity(x: Any) -> Any:
    """How many elements of its dtype fit in the storage of a tensor."""
    if _current.premises is not None:
        _current.premises.reads_storage = True
    return x.untyped_storage().nbytes() // x.itemsize
