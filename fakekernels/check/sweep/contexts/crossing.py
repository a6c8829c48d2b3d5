"""Crosses the contexts with the overloads whose rules differ from stock, and holds the patch against stock."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from torch import Tensor

from fakekernels import compat
from fakekernels.check.model.calls import Call
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.compiled import graph_of, run_graph
from fakekernels.check.runners.fake import warm_up
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.sweep.contexts.faults import fault_in, severity
from fakekernels.check.sweep.contexts.programs import CONTEXTS
from fakekernels.check.sweep.contexts.subject import Subject
from fakekernels.check.sweep.contexts.witnesses import Witness, find_witnesses
from fakekernels.check.sweep.forms import all_forms
from fakekernels.check.sweep.overloads import Progress, gather, in_workers, no_progress
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.verdicts.conditions import Trial, eager_depends_on_layout
from fakekernels.check.verdicts.decide_compiled import values_are_determined
from fakekernels.hooks.patch import active_rules, disabled

_RUNS_A_BATCH = 60  # Each batch turns the patch off and on again.
_SECONDS_A_RUN = 60.0
_CALLS_A_FUNCTION = 8
Run = tuple[Sequence[Witness], str]


class Regression(NamedTuple):
    context: str
    call: Call
    fault: str
    on_stock: str  # Empty if stock has none.

    def __str__(self) -> str:
        return (
            f"{self.call.op}: worse than stock in the context {self.context}\n"
            f"  call     {self.call}\n  patched  {self.fault}\n  stock    {self.on_stock or 'as eager'}"
        )


class Results(NamedTuple):
    tried: Counter[str]  # By context.
    not_eager: Counter[str]  # Eager cannot run these calls in the context, so nothing can be worse.
    wrong: Counter[str]  # When patched, whether or not on stock too.
    regressions: list[Regression]
    overloads: set[str]

    @classmethod
    def none(cls) -> Results:
        return cls(Counter(), Counter(), Counter(), [], set())

    def merge(self, other: Results) -> None:
        self.tried.update(other.tried)
        self.not_eager.update(other.not_eager)
        self.wrong.update(other.wrong)
        self.regressions.extend(other.regressions)
        self.overloads.update(other.overloads)


def _subject(witnesses: Sequence[Witness]) -> Subject:
    cases = [each.case for each in witnesses]
    calls, written = graph_of(cases), [each for case in cases for each in case.call.written()]

    def function(*inputs: Tensor) -> list[Tensor]:
        # Branches and transforms may not write to their inputs.
        results = calls(*[x.clone() if is_written else x for x, is_written in zip(inputs, written, strict=True)])
        lists = [each if isinstance(each, (list, tuple)) else [each] for each in results]
        return [x for each in lists for x in each if isinstance(x, Tensor)]

    results, on_stock = ([x for each in witnesses for x in getattr(each, name)] for name in ("results", "on_stock"))
    return Subject(function, lambda: [x for case in cases for x in case.build()], results, on_stock)


def _has_values(witness: Witness) -> bool:
    return values_are_determined(witness.case.call)


def _depends_on_layout(witness: Witness) -> bool:
    """Such a kernel may read beyond its inputs."""
    cases = [witness.case]
    if witness.is_refused or any(witness.case.call.written()):
        return False
    return eager_depends_on_layout(Trial(witness.case, eager_values=run_graph(cases, graph_of(cases))[0].values))


def _fault(witnesses: Sequence[Witness], context: str) -> Any:
    has_values = _has_values(witnesses[0]) and not any(map(_depends_on_layout, witnesses))
    return fault_in(CONTEXTS[context], _subject(witnesses), has_values)


def _try_batch(runs: Sequence[Run], steps: Steps) -> tuple[Results, list[Run]]:
    """With the calls that must be tried again alone, since a function that holds several has a fault."""

    def guarded(function: Callable[[], Any]) -> Any:
        try:
            return steps.run(function)
        except StepLost as lost:
            return f"error: {lost}"

    def finished(fault: Any) -> str | None:
        return guarded(fault) if callable(fault) else fault

    results, again = Results.none(), list[Run]()
    with quietly():
        faults = [guarded(functools.partial(_fault, *run)) for run in runs]
        with disabled():
            for (witnesses, context), ours in zip(runs, map(finished, faults), strict=True):
                if len(witnesses) > 1 and ours != "":
                    again += [([each], context) for each in witnesses]
                    continue
                (results.not_eager if ours is None else results.tried)[context] += len(witnesses)
                results.overloads.update(each.case.call.op for each in witnesses)
                if ours:
                    results.wrong[context] += 1
                    theirs = finished(guarded(functools.partial(_fault, witnesses, context))) or ""
                    if severity(ours) > severity(theirs):
                        results.regressions.append(Regression(context, witnesses[0].case.call, ours, theirs))
    return results, again


def _cut(items: Sequence[Any], length: int) -> list[Any]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _runs(witnesses: Sequence[Witness], name: str) -> Iterator[Run]:
    """Calls that write often break the graph, and so stand alone."""
    context, kinds = CONTEXTS[name], defaultdict(list)
    for each in sorted(witnesses, key=lambda each: each.case.call.op):
        if each.is_refused == context.is_for_refused:
            kinds[context.takes_many and not any(each.case.call.written()), _has_values(each)].append(each)
    for (may_share, _), alike in kinds.items():
        yield from ((some, name) for some in _cut(alike, _CALLS_A_FUNCTION if may_share else 1))


def try_witnesses(
    witnesses: Sequence[Witness], names: Collection[str], settings: Settings, progress: Progress = no_progress
) -> Results:
    warm_up()
    for module in (compat.INDUCTOR_COMPILE, compat.DTENSOR):  # Once, before the workers are forked.
        importlib.import_module(module)
    patient, total = dataclasses.replace(settings, timeout=max(settings.timeout, _SECONDS_A_RUN)), Results.none()
    runs = [run for name in names for run in _runs(witnesses, name)]
    while runs:
        batches, runs = _cut(runs, _RUNS_A_BATCH), []
        for part, again in in_workers(_try_batch, batches, patient, "Trying contexts", progress):
            total.merge(part)
            runs += again
    total.regressions.sort(key=lambda each: (each.call.op, each.context))
    return total


def sweep_contexts(
    globs: Sequence[str],
    all_settings: Sequence[Settings],
    names: Collection[str] = tuple(CONTEXTS),
    sample: int | None = None,
    progress: Progress = no_progress,
) -> Results:
    selection, witnesses = Selection.matching(globs), list[Witness]()
    warm_up()
    for settings in all_settings:
        gathered = gather(selection, settings, Tally(), progress)
        ruled = [cases for cases in gathered if not active_rules().isdisjoint(all_forms(cases[0].call.op))]
        if sample is not None:
            ruled.sort(key=lambda cases: cases[0].call.op)
            ruled = Random(settings.seed).sample(ruled, min(sample, len(ruled)))
        work = functools.partial(find_witnesses, selection, settings)
        found = (each for part in in_workers(work, ruled, settings, "Comparing with stock", progress) for each in part)
        # An overload may be reached from several samples, and as the form of another.
        by_call = sorted(found, key=lambda each: str(each.case.call))
        witnesses += {(each.case.call.op, each.is_refused): each for each in by_call}.values()
    return try_witnesses(witnesses, names, all_settings[0], progress)
