"""Marks the fake calls that Inductor makes as the compiler's, which a rule's refusal does not bind."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fakekernels import compat
from fakekernels.dispatch.caller import as_compiler
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook


def _mark(entries: Sequence[str], choice: Choice, edits: Edits) -> None:
    for entry in entries:
        edits.replace(entry, _marked(compat.current(entry)))


def _marked(stock: Any) -> Any:
    @functools.wraps(stock)
    def marked(*args: Any, **kwargs: Any) -> Any:
        return as_compiler(stock, *args, **kwargs)

    return marked


def _hook(name: str, module: str, *entries: str) -> Hook:
    why = "Marks the fake calls within as the compiler's, which a rule's refusal does not bind."
    edits = f"the entry points of {module}"
    return Hook(name, SERVE, functools.partial(_mark, entries), edits, why, waits_for=module)


HOOKS = (
    # A backward graph enters by the second, and a worker process by the third.
    _hook("inductor_passes", compat.INDUCTOR_COMPILE, "compile_forward", "compile_graph", "compile_in_process"),
    _hook("inductor_lowering", compat.INDUCTOR_GRAPH, "lower_graph"),
    _hook("inductor_patterns", compat.INDUCTOR_PATTERNS, "trace_pattern"),
)
