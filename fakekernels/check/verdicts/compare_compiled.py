"""What can differ between eager's results and those of compiled code."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.check.model.calls import Outcome, show
from fakekernels.check.model.verdict import Difference, Kind
from fakekernels.check.verdicts.compare import output_kinds
from fakekernels.rules.dtypes import real_part

_TOLERANCES = {torch.float64: 1e-6, torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 8e-2}


def values_agree(eager: Any, compiled: Any) -> bool:
    if not isinstance(eager, Tensor) or not isinstance(compiled, Tensor):
        return bool(eager == compiled or (eager != eager and compiled != compiled))
    if eager.shape != compiled.shape or eager.dtype != compiled.dtype:
        return False
    tolerance = _TOLERANCES.get(real_part(eager.dtype), 0.0)
    return bool(torch.isclose(eager.detach(), compiled.detach(), tolerance, tolerance, equal_nan=True).all())


def layout_differences(eager: Outcome, compiled: Outcome) -> list[Difference]:
    """Compiled code promises sizes, dtypes and the strides that address something; not offsets, bits or aliasing."""
    if len(eager.outputs) != len(compiled.outputs):
        return [Difference(Kind.SIZE, "number of outputs", str(eager), str(compiled))]
    return [
        Difference(kind, f"output {index}", show(real), show(other))
        for index, (real, other) in enumerate(zip(eager.outputs, compiled.outputs, strict=True))
        for kind in output_kinds(real, other)
        if kind in (Kind.SIZE, Kind.STRIDE, Kind.DTYPE, Kind.DEVICE)
    ]


def value_differences(names: Iterable[str], eager: Sequence[Any], compiled: Sequence[Any]) -> list[Difference]:
    """Values beyond the named ones are gradients."""
    rows = zip(itertools.chain(names, itertools.repeat("gradient")), eager, compiled, strict=False)
    return [
        Difference(Kind.VALUES, name, _sketch(one), _sketch(other))
        for name, one, other in rows
        if not values_agree(one, other)
    ]


def _sketch(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    return (
        f"[{', '.join(f'{each:.4g}' for each in value.detach().flatten()[:8].tolist())}{', ...' * (value.numel() > 8)}]"
    )
