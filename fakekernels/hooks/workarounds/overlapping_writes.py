"""Inductor reads an operand of an in-place update lazily, and so reads elements that the update has overwritten.

Eager has computed or cloned that operand by then. Inductor fuses the computation, and drops the clone.
"""

from __future__ import annotations

from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    stock = compat.current("lower_call")

    def call_function(graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if _updates_first_argument(target):
            args = args[0], *_apart(args[0], args[1:], _is_elementwise(target))
        return stock(graph, target, args, kwargs)

    edits.replace("lower_call", call_function)


def _updates_first_argument(op: Any) -> bool:
    if not isinstance(op, compat.OpOverload) or op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
        return False
    first, *others = compat.schema_of(op).arguments or [None]
    return getattr(first, "is_write", False) and not any(each.is_write for each in others)


def _is_elementwise(op: Any) -> bool:
    return torch.Tag.pointwise in op.tags or str(op).startswith(("aten.copy_.", "aten._foreach_"))


def _apart(targets: Any, operands: Any, is_elementwise: bool) -> list[Any]:
    written = {name for each in compat.tree_leaves(targets) if (name := _buffer_of(each))}

    def apart(operand: Any, target: Any) -> Any:
        if isinstance(operand, (list, tuple)):
            pairs = zip(operand, target if isinstance(target, (list, tuple)) else [target] * len(operand), strict=False)
            return [apart(*each) for each in pairs]
        if not isinstance(operand, compat.TensorBox) or not (shared := written.intersection(operand.get_read_names())):
            return operand
        if is_elementwise and shared == {_buffer_of(target)} and _reads_in_step(operand, target):
            return operand
        copy = compat.lower_clone(operand)
        copy.realize()
        copy.freeze_layout()
        return copy

    return [apart(each, targets) for each in operands]


def _buffer_of(x: Any) -> str | None:
    """None for one that has yet to be computed, which nothing else can read as memory."""
    while hasattr(x, "data") and not isinstance(x, compat.Buffer):
        x = x.data
    return x.get_name() if isinstance(x, compat.Buffer) else None


def _reads_in_step(operand: Any, target: Any) -> bool:
    """Whether each element is computed from none of the target's but the one that it replaces."""
    from unittest import mock

    sizes, name = target.get_size(), _buffer_of(target)
    if not compat.V.graph.sizevars.statically_known_list_equals(operand.get_size(), sizes):
        return False
    with mock.patch.object(compat.FlexibleLayout, "allow_indexing", True):  # Only the target's indices are looked at.
        reads = [compat.extract_read_writes(x.make_loader(), sizes, normalize=False).reads for x in (operand, target)]
    own, written = ({each for each in group if each.name == name} for group in reads)
    return own <= written


def repro() -> None:
    def flip_and_shift(x: torch.Tensor, y: torch.Tensor) -> None:
        x.t().copy_(x.t().flip(0))
        y[1:] = y[:-1].clone()

    eager, compiled = ([torch.arange(24.0).view(4, 6) for _ in range(2)] for _ in range(2))
    flip_and_shift(*eager)
    torch.compile(flip_and_shift)(*compiled)
    torch.testing.assert_close(compiled, eager)


HOOK = Hook(
    "overlapping_writes",
    WORKAROUND,
    install,
    edits="the operands of Inductor's in-place lowerings",
    why="An update such as x[1:] = x[:-1].clone() silently reads what it has just written.",
    waits_for=compat.INDUCTOR_GRAPH,
    repro=repro,
)
