"""Lets the branches of `cond`, and the carries of `while_loop` and `scan`, differ in layout.

Torch compares their fake strides exactly, in eager too. Two layouts that it wrongly took for one would now be refused.
"""

from __future__ import annotations

import importlib
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch._higher_order_ops import utils
from torch._ops import _higher_order_ops
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode

from fakekernels.hooks.edits import replace_attribute, replace_item


def merge_branches(ops: Collection[str], undo: ExitStack) -> None:
    _wrap_fake(_higher_order_ops["cond"], "branches", "fake_cond", undo)
    if "switch" in _higher_order_ops:
        _wrap_fake(_higher_order_ops["switch"], "branches", "fake_switch", undo)


def keep_carry_layouts(ops: Collection[str], undo: ExitStack) -> None:
    compare = utils.diff_tensor_meta

    def diff_tensor_meta(one: Any, other: Any, *args: Any, **kwargs: Any) -> list[str]:
        return compare(one, other._replace(stride=one.stride, memory_format=one.memory_format), *args, **kwargs)

    replace_attribute(utils, "diff_tensor_meta", diff_tensor_meta, undo)
    for name, kind in (("while_loop", "while_loop"), ("while_loop_stack_output", "while_loop"), ("scan", "scan")):
        op = _higher_order_ops[name]
        _wrap_fake(op, "carries", f"fake_{kind}", undo)
        _wrap(op.python_key_table, ProxyTorchDispatchMode, "carries", f"trace_{kind}", undo)
        undo.callback(op._dispatch_cache.clear)
        _wrap(op.py_kernels, torch._C.DispatchKey.CompositeExplicitAutograd, "carries", f"run_{kind}", undo)
        op._dispatch_cache.clear()


def _wrap(table: Any, key: Any, module: str, name: str, undo: ExitStack) -> None:
    stock = table[key]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Loaded late, since it needs sympy.
        return getattr(importlib.import_module(f"fakekernels.hooks.{module}"), name)(stock, *args, **kwargs)

    replace_item(table, key, kernel, undo)


def _wrap_fake(op: Any, module: str, name: str, undo: ExitStack) -> None:
    _wrap(op.python_key_table, FakeTensorMode, module, name, undo)
    if (key := getattr(torch._C.DispatchKey, "Fake", None)) in op.py_kernels:  # The C++ fake mode's.
        undo.callback(op._dispatch_cache.clear)
        kernel = utils._fake_mode_handler(op.python_key_table[FakeTensorMode])  # type: ignore[attr-defined]
        replace_item(op.py_kernels, key, kernel, undo)
        op._dispatch_cache.clear()
