"""Has Inductor call the real kernel for the calls that its own lowering gets wrong."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from fakekernels import compat, versions
from fakekernels.compat import OpOverload
from fakekernels.dispatch.doubts import doubted
from fakekernels.hooks.edits import Edits

_UNROLLED_WINDOW = 25


def _is_out_of_order(x: Tensor, count: int) -> bool:
    """Whether the last `count` dims may lie in memory in another order than their own."""
    is_known = compat.statically_known_true
    steps = zip(x.shape[-count:], x.stride()[-count:], strict=True)
    strides = [stride for size, stride in steps if not is_known(size == 1) and not is_known(stride == 0)]
    return not all(is_known(outer >= inner) for outer, inner in itertools.pairwise(strides))


def _reads_indices(node: Node) -> bool:
    return any(each.target is not operator.getitem or (each.args[1] != 0 and each.users) for each in node.users)


def _reorders_window(count: int) -> Callable[[Node], bool]:
    """Inductor walks a large window in memory order, and gives wrong indices, and so wrong gradients."""

    def test(node: Node) -> bool:
        x: Any = node.args[0]
        window: Any = node.args[1]
        if not all(type(size) is int for size in window) or versions.SURELY >= versions.INDUCTOR_KEEPS_WINDOW_ORDER:
            return False
        if math.prod(window * count if len(window) == 1 else window) <= _UNROLLED_WINDOW or not _reads_indices(node):
            return False
        # What it reads may be anywhere upstream, since copies and pointwise operators are fused into it.
        sources, rest = {x}, [x]
        while rest:
            rest += (found := set(rest.pop().all_input_nodes) - sources)
            sources |= found
        values = (each.meta.get("val") for each in sources)
        images = (each for each in values if isinstance(each, Tensor) and each.ndim == x.meta["val"].ndim)
        return any(each.layout is torch.strided and _is_out_of_order(each, count) for each in images)

    return test


def _averages_wrongly(node: Node) -> bool:
    """The backward divides by the whole window, even where `ceil_mode` lets that reach beyond the padding."""
    if any(isinstance(each, (list, tuple)) and len(each) == 1 for each in node.args):  # The lowering asserts.
        return True
    values: Any = map_arg(node.args, lambda each: each.meta["val"])
    grad, x, widths, steps, padding, ceil_mode, counts_padding, divisor = values
    if not ceil_mode or not counts_padding or divisor:
        return False
    dims = zip(grad.shape[-len(widths) :], x.shape[-len(widths) :], widths, steps or widths, padding, strict=True)
    return not all(
        compat.statically_known_true((count - 1) * step + width <= size + 2 * amount)
        for count, size, width, step, amount in dims
    )


def _has_gaps_in_rows(node: Node) -> bool:
    """Inductor would make them dense, for which the CPU's kernel returns no `offset2bag`."""
    weight = node.args[0].meta["val"]  # type: ignore[union-attr]
    return weight.device.type == "cpu" and compat.statically_known_true(weight.stride(1) != 1)


def _has_variable_weight(node: Node) -> bool:
    """The lowering takes only the constants that freezing makes."""
    return getattr(node.args[1], "op", None) != "get_attr"


_TESTS = {
    "aten.max_pool2d_with_indices.default": _reorders_window(2),
    "aten.max_pool3d_with_indices.default": _reorders_window(3),
    "aten.avg_pool2d_backward.default": _averages_wrongly,
    "aten.avg_pool3d_backward.default": _averages_wrongly,
    "aten._embedding_bag.default": _has_gaps_in_rows,
    "aten._embedding_bag_forward_only.default": _has_gaps_in_rows,
    "mkl._mkl_linear.default": _has_variable_weight,
    "mkldnn._linear_pointwise.default": _has_variable_weight,
}
# Their inputs are not pinned, as Inductor may crash on ordering the strides of pooled sizes.
_TAKE_ANY_LAYOUT = {"aten.avg_pool2d_backward.default", "aten.avg_pool3d_backward.default"}


def replace_wrong_lowerings(ops: Collection[str], edits: Edits) -> None:
    lower = compat.current("lower_call")
    tests = {name: test for name, test in _TESTS.items() if name in ops}

    def call_function(self: Any, target: Any, args: Any, kwargs: Any) -> Any:
        node = self.current_node
        test = tests.get(str(target)) if isinstance(target, OpOverload) else None
        if test and node is not None and node.target is target and test(node):
            if str(target) not in _TAKE_ANY_LAYOUT:
                args, kwargs = compat.constrain_to_fx_strides(node, *args, **kwargs)
            return compat.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)
        try:
            return lower(self, target, args, kwargs)
        except Exception:
            if not (isinstance(target, OpOverload) and doubted(self.sizevars.shape_env)):
                raise
        # The graph holds a call that eager refuses, which must raise only if and when it runs.
        return compat.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)

    edits.replace("lower_call", call_function)
