"""Marks the fake calls that Inductor makes as the compiler's, which a rule's refusal does not bind."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from fakekernels import compat
from fakekernels.dispatch.caller import as_compiler
from fakekernels.hooks.edits import Edits


def mark_passes(ops: Collection[str], edits: Edits) -> None:
    """A backward graph enters by the second, and a worker process by the third."""
    for entry in ("compile_forward", "compile_graph", "compile_in_process"):
        _mark(entry, edits)


def mark_lowering(ops: Collection[str], edits: Edits) -> None:
    _mark("lower_graph", edits)


def mark_patterns(ops: Collection[str], edits: Edits) -> None:
    _mark("trace_pattern", edits)


def _mark(entry: str, edits: Edits) -> None:
    stock = compat.current(entry)

    @functools.wraps(stock)
    def marked(*args: Any, **kwargs: Any) -> Any:
        return as_compiler(stock, *args, **kwargs)

    edits.replace(entry, marked)
