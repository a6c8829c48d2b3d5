"""Lets the branches of `cond`, and the carries of `while_loop` and `scan`, differ in layout.

Torch compares their fake strides exactly, in eager too. Two layouts that it wrongly took for one would now be refused.
"""

from __future__ import annotations

import functools
from typing import Any

from fakekernels import compat
from fakekernels.compat import DispatchKey, FakeTensorMode, ProxyTorchDispatchMode, dispatch_cache_of, higher_order_ops
from fakekernels.hooks.conform import branches, carries
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook


def merge_branches(choice: Choice, edits: Edits) -> None:
    _wrap_fake(higher_order_ops["cond"], branches.fake_cond, edits)
    if "switch" in higher_order_ops:
        _wrap_fake(higher_order_ops["switch"], branches.fake_switch, edits)


def keep_carry_layouts(choice: Choice, edits: Edits) -> None:
    compare = compat.current("diff_tensor_meta")

    def diff_tensor_meta(meta1: Any, meta2: Any, *args: Any, **kwargs: Any) -> list[str]:
        return compare(meta1, meta2._replace(stride=meta1.stride, memory_format=meta1.memory_format), *args, **kwargs)

    edits.replace("diff_tensor_meta", diff_tensor_meta)
    loop: Any = carries.fake_while_loop, carries.trace_while_loop, carries.run_while_loop
    scan = carries.fake_scan, carries.trace_scan, carries.run_scan
    for name, (fake, trace, run) in {"while_loop": loop, "while_loop_stack_output": loop, "scan": scan}.items():
        op = higher_order_ops[name]
        _wrap_fake(op, fake, edits)
        _wrap(op.python_key_table, ProxyTorchDispatchMode, trace, edits)
        edits.on_undo(dispatch_cache_of(op).clear)
        _wrap(op.py_kernels, DispatchKey.CompositeExplicitAutograd, run, edits)
        dispatch_cache_of(op).clear()


def _wrap(table: Any, key: Any, kernel: Any, edits: Edits) -> None:
    edits.set_item(table, key, functools.partial(kernel, table[key]))


def _wrap_fake(op: Any, fake: Any, edits: Edits) -> None:
    _wrap(op.python_key_table, FakeTensorMode, fake, edits)
    if (key := getattr(DispatchKey, "Fake", None)) in op.py_kernels:  # The C++ fake mode's.
        edits.on_undo(dispatch_cache_of(op).clear)
        kernel = compat.cpp_fake_mode_handler(op.python_key_table[FakeTensorMode])
        edits.set_item(op.py_kernels, key, kernel)
        dispatch_cache_of(op).clear()


HOOKS = (
    Hook(
        "branches",
        CONFORM,
        merge_branches,
        edits="the fake kernels of cond and switch",
        why="Lets branches differ in layout.",
    ),
    Hook(
        "carries",
        CONFORM,
        keep_carry_layouts,
        edits="the kernels of while_loop and scan, and diff_tensor_meta",
        why="Lets a loop's body change the layout of a carried tensor.",
    ),
)
