"""A user's script or module, with its arguments."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
from collections.abc import Sequence
from typing import NamedTuple

from fakekernels.errors import UsageError


class Program(NamedTuple):
    target: str
    args: Sequence[str]
    is_module: bool

    @classmethod
    def of(cls, script: Sequence[str] | None, module: Sequence[str] | None) -> Program:
        words = list(module if module is not None else script or ())
        words = words[1:] if words[:1] == ["--"] else words
        if not words:
            raise UsageError("needs a script, or -m and a module")
        program = cls(words[0], words[1:], module is not None)
        if not program.is_module and not os.path.exists(program.target):
            raise UsageError(f"there is no script {program.target}")
        # Only the top package is looked for: finding a submodule would run its parents, unwatched.
        if program.is_module and not program.file:
            raise UsageError(f"there is no module {program.target}")
        return program

    @property
    def folder(self) -> str:
        return os.getcwd() if self.is_module else os.path.dirname(os.path.abspath(self.target))

    @property
    def file(self) -> str | None:
        if not self.is_module:
            return self.target
        if not (top := self.target.partition(".")[0]):
            return None
        spec = importlib.machinery.PathFinder.find_spec(top, [self.folder]) or importlib.util.find_spec(top)
        return (spec.origin or top) if spec else None
