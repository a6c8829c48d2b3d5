"""Finds a small call that has the same fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from fakekernels.check.inputs.variants import laid_out, with_size_replaced
from fakekernels.check.model.calls import TensorMeta
from fakekernels.check.model.cases import Case
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Difference, Mismatch
from fakekernels.check.runners.real import RealRun, run_real
from fakekernels.check.verdicts.decide import forbidden, verdict_on

_SMALL_SIZES = (2, 3, 4, 6, 8)


def relaid_like(meta: TensorMeta, sizes: Sequence[int]) -> TensorMeta:
    """Other sizes in the same kind of layout: the same order, with the same dims expanded, and gaps if there were."""
    order = sorted(range(len(sizes)), key=lambda dim: -meta.strides[dim])
    stored = meta._replace(sizes=tuple(size if stride else 1 for size, stride in zip(sizes, meta.strides, strict=True)))
    gaps, step = [1] * len(sizes), 1
    for dim in reversed(order):
        if meta.strides[dim]:
            gaps[dim], step = 1 + (meta.strides[dim] > step), meta.strides[dim] * meta.sizes[dim]
    strides = (new if old else 0 for new, old in zip(laid_out(stored, order, gaps).strides, meta.strides, strict=True))
    return meta._replace(sizes=tuple(sizes), strides=tuple(strides), offset=min(meta.offset, 1), capacity=0)


def with_extent(case: Case, old: int, new: int) -> Case:
    call = with_size_replaced(case.call, old, new)
    metas = [relaid_like(before, after.sizes) for before, after in zip(case.call.tensors, call.tensors, strict=True)]
    return case.varied(case.variant, call.with_tensors(metas))


def shrunk(finding: Finding) -> Finding:
    """Sizes stay distinct, so that strides which differed still do."""
    case, difference = finding.case, finding.difference
    for old in sorted({size for meta in case.call.tensors for size in meta.sizes}, reverse=True):
        taken = {size for meta in case.call.tensors for size in meta.sizes}
        for new in (size for size in _SMALL_SIZES if size < old and size not in taken):
            smaller = with_extent(case, old, new)
            if same_fault := _same_fault(smaller, finding):
                case, difference = smaller, same_fault
                break
    return dataclasses.replace(finding, case=case, difference=difference)


def _same_fault(case: Case, finding: Finding) -> Difference | None:
    if forbidden(case) or (real := run_real(case).outcome).error:
        return None
    # Judged like the program's own call, which it stands for.
    verdict = verdict_on(case._replace(is_observed=True), RealRun(real), dynamic=finding.dynamic)
    found = verdict.differences if isinstance(verdict, Mismatch) else ()
    return next((each for each in found if each.kind is finding.kind), None)
