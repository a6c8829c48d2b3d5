"""Takes the rules along where Inductor compiles in another process, which has imported nothing of ours."""

from __future__ import annotations

import functools
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from torch._inductor.compile_fx_subproc import _SubprocessFxCompile

from fakekernels.hooks import patch
from fakekernels.hooks.edits import replace_attribute

_JOB = "_run_in_child_subprocess"


def send_rules(ops: Collection[str], undo: ExitStack) -> None:
    getattr(_SubprocessFxCompile, _JOB)
    replace_attribute(_SubprocessFxCompile, _JOB, staticmethod(functools.partial(_run_job, frozenset(ops))), undo)


def _run_job(rules: frozenset[str], /, *args: Any, **kwargs: Any) -> Any:
    """In the worker, whose next job may come from a parent that has gone back to stock."""
    patch.disable()
    job = getattr(_SubprocessFxCompile, _JOB)
    try:
        patch.activate(rules)
        return job(*args, **kwargs)
    finally:
        patch.disable()
