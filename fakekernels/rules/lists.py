"""Lifts a rule for single tensors over lists of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import hints
from fakekernels.rules.checks import require
from fakekernels.rules.results import Defer, Placed, Spec
from fakekernels.target import Target


def rows(args: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments of each call. One that is no list serves them all."""
    lengths = [len(each) for each in args if isinstance(each, (list, tuple))]
    require(lengths[0] > 0, lambda: "a list needs at least one tensor")
    require(len(set(lengths)) == 1, lambda: f"the lists need the same length, got {lengths}")
    return ([each[at] if isinstance(each, (list, tuple)) else each for each in args] for at in range(lengths[0]))


def each(on: Target, rule_on: Callable[[str], Callable[..., Any]], args: Sequence[Any]) -> list[Any] | Defer:
    """The result of each call, by the rule of the device that its tensors lie on."""
    calls = [(row, [x for x in row if isinstance(x, Tensor)]) for row in rows(args)]
    is_spread = len({tensors[0].device for _, tensors in calls}) > 1
    results = []
    for row, (first, *others) in calls:
        if any(x.device != first.device and (x.ndim or x.device.type != "cpu") for x in others):
            return Defer("the operands of one call lie on several devices")
        result = rule_on(first.device.type)(on._replace(device=first.device.type), *row)
        if not isinstance(result, (Spec, Tensor)):
            return Defer("the rule for single tensors leaves a call to stock")
        is_elsewhere = is_spread or first.device.type != on.device
        results.append(Placed(result, first.device) if is_elsewhere and isinstance(result, Spec) else result)
    return results


def are_flat(lists: Sequence[Sequence[Tensor]]) -> bool:
    """Whether one kernel can walk them all as flat memory: one device and dtype, and dense alike in each place."""
    first = lists[0][0]
    if any(x.device != first.device or x.dtype != first.dtype for tensors in lists for x in tensors):
        return False
    return all(
        dense.is_dense(x.shape, x.stride()) and all(addressing(each) == addressing(x) for each in others)
        for x, *others in zip(*lists, strict=True)
    )


def addressing(x: Tensor | Spec) -> list[tuple[int, int]]:
    sizes, strides = (x.sizes, x.strides) if isinstance(x, Spec) else (x.shape, x.stride())
    return [(size, 0 if size == 1 else stride) for size, stride in zip(hints(sizes), hints(strides), strict=True)]
