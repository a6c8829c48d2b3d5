"""Runs at the start of a dry or watched Python. As a script, it protects the process and then becomes `python ARGS`.

Importing fakekernels would load torch and turn the patch on, so the parts that need neither are loaded by their paths.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))


def _asked(name: str) -> str:
    return os.environ.get(f"FAKEKERNELS_STARTUP_{name}", "")


def _load(name: str, *path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, os.path.join(_PACKAGE, *path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _protect() -> None:
    """Python would go on after an error in this file."""
    if not _asked("PROTECT") or os.access("/proc/fakekernels/ask", os.F_OK):
        return
    try:
        _load("fakekernels_protection", "protection", "__init__.py")
        attach = importlib.import_module("fakekernels_protection.attach")
        attach.protect(attach.Policy(*json.loads(_asked("PROTECT"))))
    except BaseException as error:
        sys.stderr.write(
            f"fakekernels: cannot protect your files from the dry run: {error}. "
            "--unprotected runs it all the same, and lets it overwrite them with values that mean nothing\n"
        )
        sys.stderr.flush()
        os._exit(2)


class AfterImport:
    """Finds nothing itself. It acts once the first of these modules to be asked for is loaded."""

    def __init__(self, act: Callable[[], None], *names: str) -> None:
        self._act, self._names = act, names
        self._is_asking = self._is_loading = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._names or self._is_asking or self._is_loading:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is None or spec.loader is None:
            return spec
        spec.loader = copy.copy(spec.loader)
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            self._is_loading = True
            try:
                execute(module)
            finally:
                self._is_loading = False
            sys.meta_path.remove(self)
            self._act()

        spec.loader.exec_module = exec_module
        return spec


def _after_torch() -> None:
    if _asked("PATCH"):
        importlib.import_module("fakekernels").enable()
    if os.path.isdir(folder := _asked("WATCH")):
        try:
            importlib.import_module("fakekernels.check.user.watch.children").watch_this_process(folder)
        except Exception as error:  # As in another environment's Python. The program must not fail for us.
            with contextlib.suppress(OSError), open(os.path.join(folder, "unwatched"), "a", encoding="utf-8") as file:
                file.write(f"{sys.executable}: {error!r}\n")


def _start_dry() -> None:
    def inside(name: str) -> Any:
        return importlib.import_module(f"fakekernels_inside.{name}")

    def after(module: str, act: Callable[[], None]) -> None:
        sys.meta_path.insert(0, AfterImport(act, module))

    _load("fakekernels_inside", "dry_cuda", "inside", "__init__.py")
    if not inside("standins").are_loaded():
        return
    inside("made_up_reads").name_them()
    after("torch.distributed", lambda: inside("ranks").install())
    after("torch.distributed._functional_collectives", lambda: inside("peers").balance_experts())
    after("torch.distributed.pipelining.stage", lambda: inside("peers").answer_for_next_stage())
    after("torch.distributed.checkpoint.default_planner", lambda: inside("peers").save_own_shards())
    if folder := _asked("MEMORY"):
        after("torch", lambda: inside("memory_history").record_into(folder))


def _hand_over() -> None:
    """To the `sitecustomize` that this one has hidden."""
    sys.path[:] = [each for each in sys.path if each != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "__main__":
    _protect()
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
elif __name__ == "sitecustomize":
    _protect()
    if _asked("DRY"):
        _start_dry()
    if _asked("PATCH") or _asked("WATCH"):
        sys.meta_path.insert(0, AfterImport(_after_torch, "torch", "fakekernels"))
    _hand_over()
