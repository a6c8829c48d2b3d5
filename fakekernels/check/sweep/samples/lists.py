"""Samples for the `_foreach` operators, made from their schemas. Their other forms follow from these."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.check.sweep.samples.base import Maker, Sample, operators, probe, source
from fakekernels.schemas import declared_type, dotted, find_overload


def _lists(make: Maker) -> Iterator[Callable[[], list[Tensor]]]:
    """CUDA walks the first two with one kernel, whose results keep the strides of size-1 dims."""
    yield lambda: [make(3, 4), make(5)]
    yield lambda: [make(4, 3, 1).permute(1, 2, 0), make(2, 1, 1, 3).permute(0, 3, 1, 2)]
    yield lambda: [make(3, 8)[:, ::2], make(2, 3, dtype=torch.float64).t()]
    if make.device != "cpu":
        yield lambda: [make(4, 3).t(), make(2, 3).cpu().t()]


def _argument(make: Maker, parameter: torch.Argument, tensors: Callable[[], list[Tensor]]) -> Any:
    kind = declared_type(parameter)
    if kind == "Tensor[]":
        return [each.t() if each.ndim == 2 else each for each in tensors()] if parameter.name == "mat2" else tensors()
    if kind == "Tensor":
        return make(2).cpu() if parameter.name == "scalars" else make()
    return [2, 1.5] if kind == "Scalar[]" else 2


@source("own.foreach")
def foreach(make: Maker) -> Iterator[Sample]:
    for name in sorted(each for each in compat.all_operator_names() if each.startswith("aten::_foreach_")):
        op = find_overload(dotted(name))
        if not (schema := compat.schema_of(op)).is_mutable:
            required = [each for each in schema.arguments if not each.has_default_value()]
            for tensors in _lists(make):
                yield probe(op, *(_argument(make, each, tensors) for each in required))
    yield probe(torch.ops.aten._foreach_add.List, [make(3)], [make(3)], alpha=0.5)
    yield probe(torch.ops.aten._foreach_add.List, [make(3)], [make(3), make(3)])
    yield probe(torch.ops.aten._foreach_pow.ScalarAndTensor, 2.5, [make(3, 4, dtype=torch.int64).t()])
    for order in (1, float("inf"), 3):
        yield probe(torch.ops.aten._foreach_norm.Scalar, [make(3, 4), make(5)], order, torch.float64)
    for op in operators("_foreach_mm"):
        yield probe(op.default, [make(8, 16), make(8, 16)], [make(16, 8), make(16, 8)])
