"""Finds the source of the fake kernel that answers a call."""

from __future__ import annotations

import inspect
import os
import re
import sys
from types import CodeType, FrameType
from typing import Any

from fakekernels import compat
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.runners.fake import run_fake
from fakekernels.hooks.hook import Hook

_IN_CPP = re.compile(r"^(?:Meta|CompositeExplicitAutograd\S*): registered at \S*?([^/\s]+\.cpp:\d+)", re.M)


def _place(code: CodeType) -> str:
    """From the folder that it was imported from, so that it says nothing of this machine."""
    roots = [os.path.abspath(each) + os.sep for each in sys.path]
    paths = [code.co_filename.removeprefix(root) for root in roots if code.co_filename.startswith(root)]
    return f"{min(paths, key=len, default=os.path.basename(code.co_filename))}:{code.co_firstlineno} ({code.co_name})"


def _code_of(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None) if function else None


def place_of_fake(call: Call) -> str:
    op, entered = call.overload, []
    definition = compat.custom_op_definition(op)
    tables = compat.op_implementations, compat.meta_table, compat.decomposition_table
    registered = (
        compat.fake_of_definition(definition) if definition else compat.find_registered(op.name()).fake_impl.kernel
    )
    candidates = [registered, *(table.get(op) for table in tables), op.py_kernels.get(compat.DispatchKey.Meta)]
    codes = set(map(_code_of, candidates))

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in codes:
            entered.append(frame.f_code)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        run_fake(call, Outcome())
    finally:
        sys.setprofile(before)
    if entered:
        return _place(entered[0])
    table = compat.dump_kernels(op.name())
    if in_python := re.search(r"^Meta: registered at \S*?([^/\s]+\.py:\d+)", table, re.M):
        return f"the meta kernel of the library at {in_python[1]}"
    return f"the C++ kernel that is registered at {found[1]}" if (found := _IN_CPP.search(table)) else "there is none"


def places_of_bug(hook: Hook) -> list[str]:
    """The functions of torch's that its workaround wraps or calls."""
    functions = map(compat.current, compat.names.WORKAROUNDS.get(hook.name, ()))
    codes = (_code_of(getattr(each, "__func__", each)) for each in functions if inspect.isroutine(each))
    return [_place(code) for code in codes if code]
