"""Runs a user's script or module as `python` would."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from typing import NamedTuple

import torch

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
        sys.path.insert(0, os.getcwd() if program.is_module else os.path.dirname(os.path.abspath(program.target)))
        if program.is_module and not (
            words[0].partition(".")[0] and importlib.util.find_spec(words[0].partition(".")[0])
        ):
            raise UsageError(f"there is no module {program.target}")
        return program

    def run(self) -> int:
        """Its exit status. A traceback is printed as Python would print it."""
        sys.argv = [self.target, *self.args]
        try:
            with torch.compiler.set_stance("force_eager"):  # Compiled code makes no calls that could be watched.
                if self.is_module:
                    runpy.run_module(self.target, run_name="__main__", alter_sys=True)
                else:
                    runpy.run_path(self.target, run_name="__main__")
        except SystemExit as stop:
            if stop.code is None or isinstance(stop.code, int):
                return stop.code or 0
            print(stop.code, file=sys.stderr)
            return 1
        except (Exception, KeyboardInterrupt) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 130 if isinstance(error, KeyboardInterrupt) else 1
        finally:
            sys.stdout.flush()
        return 0
