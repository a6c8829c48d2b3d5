"""Waits for a module that is too slow to import ourselves."""

from __future__ import annotations

import copy
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from fakekernels.hooks.edits import Edits


def can_be_imported(name: str) -> bool:
    """For a module within a package that is loaded. `find_spec` would import the packages in between."""
    top, *between, _ = name.split(".")
    folders = [os.path.join(folder, *between) for folder in sys.modules[top].__path__]
    return name in sys.modules or PathFinder.find_spec(name, folders) is not None


def when_imported(name: str, callback: Callable[[], None], edits: Edits) -> None:
    if name in sys.modules:
        callback()
        return
    finder = _Watcher(name, callback)
    edits.on_undo(finder.cancel)
    sys.meta_path.insert(0, finder)


class _Watcher:
    """Finds nothing itself: it asks the other finders, and adds a step to their loader."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback: Callable[[], None] | None = callback
        self._is_asking = False

    def cancel(self) -> None:
        self._callback = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader = copy.copy(spec.loader)  # A zip importer serves many modules.
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if self._callback is not None:
                self._callback()
                self._callback = None  # Only now: an import that is interrupted will be repeated.

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
