"""Tries a user's function or operator in its variants, where a crash or a hang costs only that variant."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Sequence
from random import Random
from typing import Any, NamedTuple

from fakekernels.check.explain.shrink import affordable
from fakekernels.check.model.calls import Outcome
from fakekernels.check.model.cases import Example
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Difference, Kind, Mismatch, NotRun
from fakekernels.check.runners.isolation import PATIENCE, GivenUp, Sandbox, can_fork, can_vary, forks_can_differentiate
from fakekernels.check.runners.pool import StepFailed, StepLost
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.state import leaving_no_trace
from fakekernels.check.user.derivatives import check_tracing
from fakekernels.check.user.subject import Subject
from fakekernels.check.user.variants import Variant
from fakekernels.check.user.watch.calls import Watch, users_line
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from fakekernels.hooks.patch import is_enabled
from fakekernels.protection.repeats import NotRepeated
from fakekernels.schemas import has_backend_kernel, is_custom

_NO_BACKWARD = NotRun("a backward pass, which torch refuses in this forked process")
_GIVEN_UP = NotRun("given up after too many crashes or hangs")


class Exploration(NamedTuple):
    tally: Tally
    refused: list[tuple[Variant, str]]  # With eager's error.


def explore(
    subject: Subject, variants: Sequence[Variant], watch: Watch, device: str, patience: float = PATIENCE
) -> Exploration:
    """Where a forked process cannot differentiate, the layouts, which are valid calls, are tried in this one."""
    result = Exploration(Tally(), [])
    if subject.is_differentiated and can_fork(device) and not forks_can_differentiate():
        _try_all(subject, [each for each in variants if not each.is_probe], watch, None, patience, result)
        variants = [each for each in variants if each.is_probe]
        result.tally.count(_NO_BACKWARD, times=len(variants))
    _try_all(subject, variants, watch, device, patience, result)
    return result


def _try_all(
    subject: Subject,
    variants: Sequence[Variant],
    watch: Watch,
    device: str | None,
    patience: float,
    result: Exploration,
) -> None:
    with Sandbox[int, Any](lambda at: _try(subject, variants[at], watch), device, patience) as run:
        for at, variant in enumerate(variants):
            try:
                found, refusal = run(at)
            except GivenUp:
                result.tally.count(_GIVEN_UP, subject.name)
            except StepLost as lost:
                _enter_loss(result.tally, subject, variant, lost, watch)
            else:
                result.tally.merge(found)
                result.refused.extend([(variant, refusal)] if refusal else [])


def _try(subject: Subject, variant: Variant, watch: Watch) -> tuple[Tally, str | None]:
    watch.process, watch.variant, refusal, function = os.getpid(), variant, None, None
    if subject.op is not None and is_custom(str(subject.op)) and not has_backend_kernel(subject.op):
        function = functools.partial(watch.call, subject.op)  # Autograd breaks it up before any mode sees it.
    try:
        with leaving_no_trace(subject.function, subject.given.leaves), quietly():
            subject.run(variant, watch, function)
    except NotRepeated as error:
        watch.tally.gaps.append(f"The variants of {subject.name} were not checked: {error}")
    except Exception as error:
        refusal = str(Outcome.of_error(error))
    return watch.take_tally(), refusal


def _enter_loss(tally: Tally, subject: Subject, variant: Variant, lost: StepLost, watch: Watch) -> None:
    """On the given values in another layout, a crash is a fault. Anything else may have been an invalid call."""
    case = subject.case(variant)._replace(origin=users_line() if watch.origin is None else watch.origin)
    if isinstance(lost, StepFailed) or (variant.is_probe and not (lost.in_fake and lost.cause.startswith("crashed"))):
        tally.count(NotRun("fakekernels failed" if isinstance(lost, StepFailed) else "a kernel crashed or hung"))
        tally.mishaps.append(f"{lost.blame()} with {variant.name}: {case.call}")
        return
    sides = ("runs", str(lost)) if lost.in_fake else (str(lost), "not run")
    difference = Difference(Kind.CRASH if lost.in_fake else Kind.KERNEL_CRASH, "call", *sides)
    tally.count(Mismatch((difference,)), case.call.op, case.call.device)
    tally.add(Finding(case, difference, watch.dynamic, is_enabled(), by_line=True))


def explore_example(example: Example, dynamic: bool, namespaces: Collection[str], seed: int = 0) -> Tally:
    """One operator's call in every variant. A few have symbolic sizes even without `dynamic`, which cost more."""
    tally, device = Tally(), example.case.call.device
    if not can_vary(device):
        tally.count(NotRun("variants cannot be isolated on this device"), example.case.call.op)
        return tally
    subject = Subject.of(example := affordable(example))
    variants = [subject.given._replace(name="as found"), *subject.variants(Random(seed), beyond_layouts=True)]
    variants = [each._replace(is_probe=True) for each in variants] if example.case.is_probe else variants
    resized = [each for each in variants if each.has_other_sizes]
    watch = Watch(dynamic=dynamic, namespaces=namespaces)
    watch.origin = example.case.origin
    symbolic = [each._replace(is_symbolic=True) for each in ([] if dynamic else [*variants[:2], *resized[:1]])]
    with seeing_everything(watch):
        tally.merge(explore(subject, [*variants, *symbolic], watch, device).tally)
    check_tracing(example, tally)
    return tally
