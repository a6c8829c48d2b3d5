"""The record of one edit of torch."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from typing import NamedTuple

from fakekernels import versions
from fakekernels.hooks.edits import Edits


class Group(enum.Enum):
    """The first two are all or nothing. A hook of the others goes off alone, if torch has changed under it."""

    SERVE = "serve"  # Has the fake mode ask the rules.
    CONFORM = "conform"  # Has the rest of torch agree with them.
    WORKAROUND = "workaround"  # For a bug that stock has too.
    FAST = "fast"


SERVE, CONFORM, WORKAROUND, FAST = Group


class Choice(NamedTuple):
    """What is switched on."""

    rules: frozenset[str]
    workarounds: frozenset[str]
    fast: bool


class Hook(NamedTuple):
    name: str
    group: Group
    install: Callable[[Choice, Edits], None]
    edits: str
    why: str
    waits_for: str = "torch"  # A module. The hook is installed once the program has imported it.
    is_for_workarounds: bool = False  # It is needed even where they alone are on.
    operators: tuple[str, ...] = ()  # A workaround leaves each of these to stock if its rule is skipped.
    broken_in: versions.Version = (0, 0)
    fixed_in: versions.Version | None = None
    upstream: str | None = None
    repro: Callable[[], None] | None = None  # In plain torch. It raises on stock, from `broken_in` until `fixed_in`.

    @property
    def is_needed(self) -> bool:
        return self.broken_in <= versions.TORCH and (self.fixed_in is None or self.fixed_in > versions.SURELY)

    def has_work(self, rules: Collection[str]) -> bool:
        return self.is_needed and (not self.operators or any(op in rules for op in self.operators))

    def is_in(self, choice: Choice) -> bool:
        if self.group is WORKAROUND:
            return self.name in choice.workarounds
        if self.group is FAST:
            return bool(choice.rules) and choice.fast and versions.is_tested()
        return bool(choice.rules or (self.is_for_workarounds and choice.workarounds))
