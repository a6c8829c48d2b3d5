"""Lets the branches of `cond`, and the carries of `while_loop` and `scan`, differ in layout.

Torch compares their fake strides exactly, in eager too. Two layouts that it wrongly took for one would now be refused.
"""

from __future__ import annotations

import importlib
from collections.abc import Collection
from typing import Any

from fakekernels import compat
from fakekernels.compat import DispatchKey, FakeTensorMode, ProxyTorchDispatchMode, dispatch_cache_of, higher_order_ops
from fakekernels.hooks.edits import Edits


def merge_branches(ops: Collection[str], edits: Edits) -> None:
    _wrap_fake(higher_order_ops["cond"], "branches", "fake_cond", edits)
    if "switch" in higher_order_ops:
        _wrap_fake(higher_order_ops["switch"], "branches", "fake_switch", edits)


def keep_carry_layouts(ops: Collection[str], edits: Edits) -> None:
    compare = compat.current("diff_tensor_meta")

    def diff_tensor_meta(one: Any, other: Any, *args: Any, **kwargs: Any) -> list[str]:
        return compare(one, other._replace(stride=one.stride, memory_format=one.memory_format), *args, **kwargs)

    edits.replace("diff_tensor_meta", diff_tensor_meta)
    for name, kind in (("while_loop", "while_loop"), ("while_loop_stack_output", "while_loop"), ("scan", "scan")):
        op = higher_order_ops[name]
        _wrap_fake(op, "carries", f"fake_{kind}", edits)
        _wrap(op.python_key_table, ProxyTorchDispatchMode, "carries", f"trace_{kind}", edits)
        edits.on_undo(dispatch_cache_of(op).clear)
        _wrap(op.py_kernels, DispatchKey.CompositeExplicitAutograd, "carries", f"run_{kind}", edits)
        dispatch_cache_of(op).clear()


def _wrap(table: Any, key: Any, module: str, name: str, edits: Edits) -> None:
    stock = table[key]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Loaded late, since it needs sympy.
        return getattr(importlib.import_module(f"fakekernels.hooks.{module}"), name)(stock, *args, **kwargs)

    edits.set_item(table, key, kernel)


def _wrap_fake(op: Any, module: str, name: str, edits: Edits) -> None:
    _wrap(op.python_key_table, FakeTensorMode, module, name, edits)
    if (key := getattr(DispatchKey, "Fake", None)) in op.py_kernels:  # The C++ fake mode's.
        edits.on_undo(dispatch_cache_of(op).clear)
        kernel = compat.cpp_fake_mode_handler(op.python_key_table[FakeTensorMode])
        edits.set_item(op.py_kernels, key, kernel)
        dispatch_cache_of(op).clear()
