"""Installs every fast path, and has torch take them for its own plumbing."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.fx.experimental import symbolic_shapes

from fakekernels.hooks.edits import Edits
from fakekernels.hooks.fast import arithmetic, construction, memos, node_meta, questions, short_dispatch
from fakekernels.hooks.hook import Choice


def install(choice: Choice, edits: Edits) -> None:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    _hide_from_dynamo(modules)
    _hide_from_guards(modules, edits)
    for module in (memos, arithmetic, questions, construction, node_meta):
        module.install(edits)
    short_dispatch.install(edits, choice.rules)


def _hide_from_dynamo(modules: list[ModuleType]) -> None:
    """Beside a compiled function that breaks its graph, Dynamo would compile each frame of ours that runs."""
    skipped = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
    for module in modules:
        for function in vars(module).values():
            if type(function) is FunctionType and function.__module__ == module.__name__:
                for code in _with_inner(function.__code__):
                    set_code_exec_strategy(code, skipped)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_inner(constant)


def _hide_from_guards(modules: list[ModuleType], edits: Edits) -> None:
    """A guard names the innermost frame that is not plumbing."""
    stock = symbolic_shapes.uninteresting_files

    @functools.cache
    def uninteresting_files() -> set[str]:
        return stock() | {str(module.__file__) for module in modules}

    edits.set_attribute(symbolic_shapes, "uninteresting_files", uninteresting_files)
