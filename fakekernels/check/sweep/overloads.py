"""A whole check: gather calls from the samples, then try each overload's calls in every variant."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from random import Random
from typing import Any

from fakekernels import target
from fakekernels.check.inputs.draws import RESHAPING, drawn, in_each_rank, variants_of
from fakekernels.check.inputs.seeds import seed_everything
from fakekernels.check.inputs.variants import (
    LAYOUTS,
    OTHER_RANK,
    RANKS,
    WITHOUT_ONEDNN,
    relaid,
)
from fakekernels.check.model.cases import Case
from fakekernels.check.model.findings import Suspect
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.templates import Sizing
from fakekernels.check.model.verdict import NotRun
from fakekernels.check.runners.pool import Steps, run_tasks
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.sweep import forms
from fakekernels.check.sweep.regressions import hold_against_stock
from fakekernels.check.sweep.samples import OWN_SOURCES
from fakekernels.check.sweep.selection import NAMESPACES, OTHER_NAMESPACES, Selection
from fakekernels.check.sweep.sources import Harvest, all_sources, harvest
from fakekernels.check.sweep.trials import Trials
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.check.verdicts.decide import forbidden
from fakekernels.check.verdicts.exemptions import Allows, exemption_for
from fakekernels.dry_cuda.state import allow_forks
from fakekernels.hooks.patch import disabled, is_enabled
from fakekernels.kernels.catalogue import all_rules, rule_for

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]
_ONE_CACHED_IN = 10
_ROUNDS_A_TRACE = 3  # A trace and its other sizes cost as much as a round of all else.


def no_progress(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    return items


def in_workers(
    work: Callable[..., Any], tasks: Sequence[Any], settings: Settings, label: str, progress: Progress
) -> Iterable[Any]:
    fork = allow_forks() or settings.device == "cpu"
    results = run_tasks(work, tasks, jobs=settings.jobs, timeout=settings.timeout, fork=fork)
    return progress(results, len(tasks), label)


def _harvest_source(selection: Selection, settings: Settings, name: str, steps: Steps) -> Harvest:
    @functools.cache
    def wanted(op: str) -> bool:
        is_swept = op.startswith(NAMESPACES) or (name in OWN_SOURCES and op.startswith(OTHER_NAMESPACES))
        return is_swept and (name in selection.sources or selection.leads_to_overload(op))

    with quietly():
        return harvest(name, settings.device, settings.dtype, settings.seed, wanted, steps)


def gather(
    selection: Selection, settings: Settings, tally: Tally, progress: Progress = no_progress
) -> list[list[Case]]:
    """The distinct calls of the selected samples, one list for each overload, longest first."""
    names = sorted(all_sources() if selection.overloads else selection.sources)
    work = functools.partial(_harvest_source, selection, settings)
    harvests: list[Harvest] = list(in_workers(work, names, settings, "Running samples", progress))
    by_overload: dict[str, dict[str, Case]] = defaultdict(dict)
    for result in sorted(harvests, key=lambda result: (result.source not in selection.sources, result.source)):
        tally.merge(result.tally)
        for key, case in result.cases.items():
            by_overload[case.call.op].setdefault(key, case)
    return sorted((list(cases.values()) for cases in by_overload.values()), key=len, reverse=True)


def check_overload(
    selection: Selection, settings: Settings, cases: Sequence[Case], steps: Steps, trials: Trials | None = None
) -> Tally:
    """Check one overload's calls as given, then in variants, then the same in its other forms."""
    rng = Random(f"{settings.seed} {cases[0].call.op}")
    seed_everything(settings.seed, cases[0].call.op)
    trials = trials or Trials(dynamic=settings.dynamic, steps=steps, record=settings.record)
    seen: set[str] = set()
    traceable: dict[str, list[Case]] = defaultdict(list)
    switches_onednn = settings.device == "cpu" and target.current("cpu").onednn and not settings.record

    def check(case: Case, key: str) -> RealRun | NotRun:
        """Our own samples, and a share of the others, are cached and then made again without oneDNN."""
        is_ours = case.origin in OWN_SOURCES and (case.variant == "as given" or "conv" in case.call.op)
        if not is_ours and zlib.crc32(f"{settings.seed} {key}".encode()) % _ONE_CACHED_IN:
            return trials.check(case)
        real = trials.check(case := case._replace(cached=True))
        if switches_onednn and not forbidden(case):  # Right afterwards, so that a stale answer shows.
            trials.check(case._replace(onednn=False, variant=case.variant + WITHOUT_ONEDNN))
        return real

    def attempt(case: Case, with_out: bool) -> bool:
        """Whether the real kernel accepts the case."""
        key = repr(case.call)
        if key in seen:
            return False
        seen.add(key)
        real = check(case, key) if selection.covers(case) else trials.run_real(case)
        if isinstance(real, NotRun) or real.outcome.error:
            return False
        if settings.dynamic and selection.covers(case) and rule_for(case.call.op, case.call.device):
            traceable[case.call.op].append(case)
        # Seeded by the call, so that builds which differ in one outcome still make the same other calls.
        if with_out and (out_case := forms.with_out(case, real.outcome, Random(f"{settings.seed} {key}"))):
            attempt(out_case, False)
        return True

    def attempt_all(given: Sequence[Case]) -> list[Case]:
        valid = [case for index, case in enumerate(given) if attempt(case, index < settings.rounds)]
        rigid = exemption_for(Allows.NO_RESHAPING, Trial(given[0]))
        ranked = list(in_each_rank(valid, None if rigid else lambda case: attempt(case, False), rng))
        if rigid and valid and selection.covers(valid[0]):
            withheld = len(RANKS) - len(ranked) + len(RESHAPING) * settings.rounds
            trials.tally.count(NotRun(rigid.name), valid[0].call.op, valid[0].call.device, times=withheld)
        for case in ranked:
            valid += [case] if case.variant == OTHER_RANK else []
            for layout in ("channels-last", "permuted"):
                call = case.call.with_tensors(relaid(case.call.tensors, case.call.written(), layout, rng, share=1.0))
                attempt(case.varied(layout, call), False)
        for case in variants_of(valid, settings.rounds, rng, is_pliable=not rigid):
            attempt(case, case.variant in LAYOUTS and rng.random() < 0.5)
        return valid

    with quietly(), disabled() if settings.stock else nullcontext():
        valid = attempt_all(cases)
        some = rng.sample(valid, min(len(valid), 4 * settings.rounds))
        for form_cases in zip(*map(forms.siblings, some), strict=True):
            attempt_all(form_cases)
        for accepted in traceable.values():
            for sizing, case in zip(
                [*Sizing] * max(settings.rounds // _ROUNDS_A_TRACE, 1), drawn(accepted, rng), strict=False
            ):
                trials.check_reuse(case, sizing, rng)
    return trials.tally


def check_gathered(
    selection: Selection,
    settings: Settings,
    gathered: Sequence[list[Case]],
    tally: Tally,
    progress: Progress = no_progress,
) -> Tally:
    all_rules()  # Loaded before the workers are forked.
    work = functools.partial(check_overload, selection, settings)
    own = Tally()
    with disabled() if settings.stock else nullcontext():  # Once here, so that forked workers need not.
        for part in in_workers(work, gathered, settings, "Checking stock" if settings.stock else "Checking", progress):
            own.merge(part)
    rules = (rule_for(op, settings.device_type) for op in +own.calls)
    own.breaking = set() if settings.stock else {rule.op for rule in rules if rule and rule.why_not_compiled}
    tally.merge(held_against_stock(own, hold_against_stock, settings, progress))
    return tally


def held_against_stock(
    tally: Tally, work: Callable[..., list[Suspect]], settings: Settings, progress: Progress
) -> Tally:
    """Sorts out the regressions. `work` takes the suspects of one overload."""
    by_overload = defaultdict(list)
    for suspect in tally.suspects:
        by_overload[suspect.finding.op].append(suspect)
    if settings.stock or not is_enabled():
        tally.suspects.clear()
    elif by_overload:
        with disabled():
            parts = in_workers(work, list(by_overload.values()), settings, "Comparing with stock", progress)
            tally.settle(itertools.chain.from_iterable(parts))
    return tally
