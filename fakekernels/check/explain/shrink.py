"""Finds a small call that has the same fault."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from fakekernels.check.inputs.draws import MAX_VARIED_ELEMENTS
from fakekernels.check.inputs.variants import relaid_like, with_size_replaced
from fakekernels.check.model.cases import Case, Example
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Difference, Mismatch
from fakekernels.check.runners.isolation import Sandbox
from fakekernels.check.runners.pool import StepLost
from fakekernels.check.runners.real import RealRun, run_real
from fakekernels.check.verdicts.decide import forbidden, verdict_on

_SMALL_SIZES = (2, 3, 4, 6, 8)
_MODEST_SIZES = (6, 8, 16, 32, 64, 128)


def with_extent(case: Case, old: int, new: int) -> Case:
    call = with_size_replaced(case.call, old, new)
    metas = [relaid_like(before, after.sizes) for before, after in zip(case.call.tensors, call.tensors, strict=True)]
    return case.varied(case.variant, call.with_tensors(metas))


def shrunk(finding: Finding) -> Finding:
    with Sandbox(functools.partial(_same_fault, finding=finding), finding.case.call.device) as run:
        case, difference = _smallest(finding.case, _SMALL_SIZES, 0, run)
    return dataclasses.replace(finding, case=case, difference=difference or finding.difference)


def affordable(example: Example) -> Example:
    """With its large extents cut down, as far as the real kernel takes that."""
    with Sandbox[Case, bool](lambda case: not run_real(case).outcome.error, example.case.call.device) as run:
        return example._replace(case=_smallest(example.case, _MODEST_SIZES, MAX_VARIED_ELEMENTS, run)[0])


def _smallest(case: Case, sizes: Sequence[int], enough: int, holds: Callable[[Case], Any]) -> tuple[Case, Any]:
    """And what `holds` gave for it, if it is another. Sizes stay distinct, so that strides which differed still do."""
    answer = None
    for old in sorted({size for meta in case.call.tensors for size in meta.sizes}, reverse=True):
        if sum(meta.numel for meta in case.call.tensors) <= enough:
            break
        taken = {size for meta in case.call.tensors for size in meta.sizes}
        for new in (size for size in sizes if size < old and size not in taken):
            with contextlib.suppress(StepLost):
                if found := holds(smaller := with_extent(case, old, new)):
                    case, answer = smaller, found
                    break
    return case, answer


def _same_fault(case: Case, finding: Finding) -> Difference | None:
    if forbidden(case) or (real := run_real(case).outcome).error:
        return None
    # Judged like the program's own call, which it stands for.
    verdict = verdict_on(case._replace(is_observed=True), RealRun(real), dynamic=finding.dynamic)
    found = verdict.differences if isinstance(verdict, Mismatch) else ()
    return next((each for each in found if each.kind is finding.kind), None)
