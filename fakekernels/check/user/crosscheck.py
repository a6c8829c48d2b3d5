"""Checks every operator that a function, module or operator calls."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.isolation import PATIENCE, can_vary
from fakekernels.check.runners.spool import temporary_spool
from fakekernels.check.runners.state import generators_restored, leaving_no_trace
from fakekernels.check.runners.supervisor import exit_noticed
from fakekernels.check.user.compile_check import compare_compiled
from fakekernels.check.user.derivatives import check_tracing
from fakekernels.check.user.report import Report
from fakekernels.check.user.subject import Subject
from fakekernels.check.user.try_variants import explore
from fakekernels.check.user.variants import Variant
from fakekernels.check.user.watch.calls import Watch
from fakekernels.check.user.watch.children import gathered, watching_children
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from fakekernels.compat import disable_current_modes
from fakekernels.schemas import is_custom

_COMPILED = ("permuted", "channels-last")


def crosscheck(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    variants: bool = True,
    backward: bool = True,
    dynamic: bool = False,
    compile: bool = False,
    seed: int = 0,
) -> Report:
    """Run `fn(*args, **kwargs)` and hold the fake kernel of each operator it calls against the real one.

    `variants` repeats the call with the tensor arguments in other layouts; for custom operators also with other sizes,
    dtypes, options and data. `backward` differentiates it where inputs or parameters require grad. `dynamic` gives the
    fakes symbolic sizes. `compile` also compares torch.compile's results with eager's. Tensors, module state and
    random generators are left as they were.
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, got {type(fn).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple of arguments, got {type(args).__name__}; write (x,) for one")
    subject = Subject(fn, args, dict(kwargs or {}), backward)
    with exit_noticed():
        try:
            return _report_on(subject, variants, dynamic, compile, seed)
        except SystemExit as stop:  # It would end the caller too, perhaps with status 0.
            return Report.of(Tally(gaps=[f"{subject.name} called sys.exit({stop.code!r}) before the check was done"]))


def _report_on(subject: Subject, variants: bool, dynamic: bool, compile: bool, seed: int) -> Report:
    watch = Watch(dynamic=dynamic)
    try:
        with seeing_everything(watch):
            began = time.monotonic()
            tally = _run_as_given(subject, watch)
            patience = PATIENCE + 5 * (time.monotonic() - began)
            others = _variants(subject, tally, seed) if variants else []
            found, refused = explore(subject, others, watch, _device(tally), patience)
            tally.merge(found)
    finally:
        watch.process = None  # A thread that the function has started may live on.
    for example in tally.all_examples() if variants and subject.backward else ():
        if not example.case.is_varied and is_defined(example.case.call.op):
            check_tracing(example, tally, patience)
    if compile:
        crashes = (each for each in tally.findings if each.kind in (Kind.CRASH, Kind.KERNEL_CRASH))
        failed = {variant.name for variant, _ in refused} | {each.case.variant for each in crashes}
        for variant in (subject.given, *(each for each in others if each.name in _COMPILED)):
            if variant.name not in failed:
                compare_compiled(subject, variant, tally, dynamic)
    notes = [f"Eager refused the variant {each.name}: {error}" for each, error in refused if not each.is_probe]
    if variants and subject.sealed:
        notes.append(f"Not varied, as these cannot be copied: the tensors in {', '.join(subject.sealed)}")
    with generators_restored(), disable_current_modes():
        return Report.of(tally, notes)


def _run_as_given(subject: Subject, watch: Watch) -> Tally:
    with temporary_spool() as spool:
        with watching_children(watch, spool), leaving_no_trace(subject.function, subject.given.leaves):
            subject.run(subject.given, watch)
        return gathered(spool, watch.take_tally())


def _device(tally: Tally) -> str:
    return next((each.device for each in tally.verdicts if each.device not in ("", "cpu")), "cpu")


def _variants(subject: Subject, tally: Tally, seed: int) -> list[Variant]:
    has_custom = any(map(is_custom, [*tally.calls, subject.name]))
    return subject.variants(Random(seed), has_custom and can_vary(_device(tally)))
