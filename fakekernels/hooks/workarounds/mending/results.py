"""The results of a call that Inductor leaves to a real kernel, as its scheduler knows them."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from torch import Tag

from fakekernels import compat


class Result(NamedTuple):
    call: Any
    buffer: Any
    path: tuple[Any, ...]  # From what the call returns.

    @property
    def op(self) -> str:
        return str(self.call.op_overload or self.call.python_kernel_name or type(self.call).__name__)

    @property
    def is_custom(self) -> bool:
        return _is_custom(self.call)

    @property
    def inputs(self) -> list[Any]:
        given = compat.tree_leaves(list(self.call.inputs))
        tensors = (each for each in given if isinstance(each, compat.IRNode) and each.has_tensor_output())
        return [each for each in tensors if not isinstance(each, compat.ShapeAsConstantBuffer)]

    @property
    def is_only_passed_on(self) -> bool:
        """Nothing rests on its dtype, so a wrong one does no harm."""
        return all(each is None or _is_custom(each) for each in readers(self.buffer))

    @property
    def is_surely_unconjugated(self) -> bool:
        """By its fake. Inductor's layouts do not hold that bit."""
        node, op = self.call.fx_node, self.call.op_overload
        if not isinstance(op, compat.OpOverload) or getattr(node, "target", None) is not op or "val" not in node.meta:
            return False
        is_fresh = not (node.target.is_view or compat.schema_of(op).is_mutable)
        return is_fresh and not functools.reduce(operator.getitem, self.path, node.meta["val"]).is_conj()

    @property
    def obstacle(self) -> str:
        """What the graph holds against a copy. With one, the program would read other elements than in eager."""
        seen: set[Any] = set()
        rest = [self.call.fx_node] if getattr(self.call, "fx_node", None) else []
        while rest:
            for user in rest.pop().users.keys() - seen:
                seen.add(user)
                if str(user.meta.get("original_aten")).startswith("aten.as_strided"):
                    return "as_strided reads its memory"
                if _follows_layout(user.target):
                    rest.append(user)
        return ""


def _follows_layout(op: Any) -> bool:
    return op is operator.getitem or (isinstance(op, compat.OpOverload) and (op.is_view or Tag.pointwise in op.tags))


def _is_custom(node: Any) -> bool:
    op = getattr(node, "op_overload", None)
    return isinstance(op, compat.OpOverload) and op.namespace not in ("aten", "prims")


def readers(buffer: Any) -> list[Any]:
    """None stands for the graph's output."""
    scheduled = compat.V.graph.scheduler.name_to_buf.get(getattr(buffer, "name", None))
    users = [each.node for each in scheduled.users if not each.is_weak] if scheduled else []
    return [None if each.get_name() == "OUTPUT" else each.node or each for each in users]


def of_call(node: Any) -> list[Result]:
    """Those that are unpacked later, and that Inductor would then check."""
    unpacked = {each.name: each for each in readers(node) if type(each) is compat.MultiOutput}
    return [
        Result(node, each, tuple(key for _, key in each.indices))
        for each in unpacked.values()
        if each.has_tensor_output() and not (each.skip_size_stride_alignment_checks or each.should_allocate())
        if each.inputs[0] is node
    ]
