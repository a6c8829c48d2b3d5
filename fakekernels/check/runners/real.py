"""Runs a case on the real kernel, the only judge."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from fakekernels import dry_cuda
from fakekernels.check.model.calls import Describer, Outcome, TensorMeta, leaves
from fakekernels.check.model.cases import Case
from fakekernels.check.runners.effects import raising_line, snapshot, with_effects
from fakekernels.check.runners.pool import Steps
from fakekernels.compat import set_conj, set_neg
from fakekernels.protection.repeats import require_no_file
from fakekernels.rules.dtypes import COMPLEX_HALVES
from fakekernels.schemas import is_custom


class RealRun(NamedTuple):
    outcome: Outcome
    outputs: list[Any] | None = None  # None if only the outcome is at hand, and the kernel is not to be run again.
    is_made_up: bool = False  # In a dry run, host code has read a value that no kernel computed.


def run_real(case: Case, fill: int | None = None) -> RealRun:
    inputs = case.build(fill)
    describer = Describer()
    for tensor in inputs:
        describer(tensor)
    args, kwargs = case.call.bind(inputs)
    reads, before = dry_cuda.computed_reads(), snapshot(inputs) if is_custom(case.call.op) else None
    try:
        with case.switches(), dry_cuda.plausible_answers(_plausible_count(case)):
            require_no_file(leaves((args, kwargs)))
            result = case.call.overload(*args, **kwargs)
    except Exception as error:
        refusal = Outcome.of_error(error)._replace(raised_at="" if before is None else raising_line(error))
        return RealRun(refusal, [], dry_cuda.computed_reads() > reads)
    is_made_up, outcome = dry_cuda.computed_reads() > reads, describer.outcome(inputs, result)
    outcome = outcome if before is None else with_effects(outcome, before, inputs, result)
    return RealRun(outcome, list(leaves(result)), is_made_up)


def _plausible_count(case: Case) -> int:
    """For a size that depends on data: large enough to show its stride, if the inputs allow that."""
    return min([2, *(size for meta in case.call.tensors[:1] for size in meta.sizes or [1])])


def run_real_guarded(case: Case, steps: Steps) -> RealRun:
    """Raises StepLost if the kernel crashes or hangs."""
    return steps.run(lambda: run_real(case), real=True)


def data_decides(case: Case, refusal: Outcome) -> bool:
    """Whether other data would pass, or be refused in other words. No fake can foresee such a refusal."""
    if refusal.error and refusal.error.type == torch.linalg.LinAlgError.__name__:
        return True
    errors = {run_real(case, fill).outcome.error for fill in (0, 1)}
    return None in errors or len(errors) > 1


def is_informative(output: Any) -> bool:
    """All-zero and all-NaN results read the same through any strides."""
    if not _is_readable(output):
        return False
    return bool(output.ne(0).any()) and not bool(output.isnan().all())


def reads_the_same(output: torch.Tensor, fake: TensorMeta) -> bool:
    """Whether the real output's memory, read through the fake's metadata, gives the real values."""
    storage = output.untyped_storage()
    if fake.sizes != tuple(output.shape) or fake.extent * fake.dtype.itemsize > storage.nbytes():
        return False
    read = output.new_empty(0, dtype=fake.dtype).set_(storage, fake.offset, fake.sizes, fake.strides)
    set_conj(read, fake.conj and read.is_complex())
    set_neg(read, fake.neg)
    return bool((read.eq(output) | (read.isnan() & output.isnan())).all())


def _is_readable(output: Any) -> bool:
    return (
        isinstance(output, torch.Tensor)
        and output.layout == torch.strided
        and not (output.is_quantized or output.is_nested or output.is_meta)
        and output.dtype not in COMPLEX_HALVES
    )
