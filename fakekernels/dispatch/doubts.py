"""Calls in compiled code that stock accepts and a rule refuses, or would at other sizes. The real kernel decides.

Where the graph may break, it does, and eager runs the line. Elsewhere Dynamo's pass notes the overload, and
AOTAutograd's puts a trial before each such call of it.
"""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Collection
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.dispatch.standing import Standing, is_in_traced_backward, standing

by_shape_env: weakref.WeakKeyDictionary[Any, set[OpOverload]] = weakref.WeakKeyDictionary()


def doubted(shape_env: Any) -> Collection[OpOverload]:
    return by_shape_env.get(shape_env, ()) if by_shape_env and shape_env is not None else ()


def is_under_autocast() -> bool:
    """A backward is traced under the forward's, and so with other dtypes than eager gives it.

    Below the dispatcher autocast reads as off, but its blocks are still counted.
    """
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting() > 0


def doubt(op: OpOverload, shape_env: Any) -> None:
    if shape_env is None or compat.dynamo_subgraphs() is None:
        return
    if not (is_under_autocast() and is_in_traced_backward()):
        importlib.import_module("fakekernels.dispatch.trial")  # A graph from the cache may call it.
        by_shape_env.setdefault(shape_env, set()).add(op)


def leave_to_real_kernel(op: OpOverload, shape_env: Any, may_break_graph: bool) -> None:
    if may_break_graph and compat.dynamo_subgraphs() == [] and standing() is Standing.LINE:
        raise compat.UnsupportedOperatorException(op)
    doubt(op, shape_env)
