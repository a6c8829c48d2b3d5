"""A whole check: gather calls from the samples, then try each overload's calls in every variant."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from random import Random
from typing import Any

import torch

from fakekernels.check import forms
from fakekernels.check.cases import Case
from fakekernels.check.findings import Tally
from fakekernels.check.judge import Judge
from fakekernels.check.pool import Steps, run_tasks, usable_cores
from fakekernels.check.probes import PROBES
from fakekernels.check.quiet import quietly
from fakekernels.check.reach import aten_overloads
from fakekernels.check.sources import Harvest, all_sources, harvest, seed_everything
from fakekernels.check.text import near_names
from fakekernels.check.undefined import is_rigid, is_undefined
from fakekernels.check.variants import LAYOUTS, SHRUNK_TO, vary
from fakekernels.errors import UsageError
from fakekernels.hooks.patch import disabled
from fakekernels.registry import all_rules, has_rule, matches_overload

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]
# Variants of a larger call cost much and show nothing new.
MAX_VARIED_ELEMENTS = 20_000
NAMESPACES = ("aten.", "mkldnn.", "mkl.")


@dataclass(frozen=True)
class Settings:
    stock: bool = False
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    dynamic: bool = False
    seed: int = 0
    rounds: int = 4  # How often each overload is tried in each layout variant and each error probe.
    jobs: int = field(default_factory=usable_cores)
    timeout: float = 30.0
    record: bool = False  # Keep each call with its real outcome.


@dataclass(frozen=True)
class Selection:
    """Sources whose every call is checked, and overloads that are checked wherever they are called."""

    sources: frozenset[str]
    overloads: frozenset[str] = frozenset()

    @classmethod
    def matching(cls, globs: Sequence[str]) -> Selection:
        sources: set[str] = set()
        overloads: set[str] = set()
        for glob in globs or ["*"]:
            by_source = {name for name in all_sources() if fnmatchcase(name, glob)}
            by_overload = set() if by_source else {op for op in aten_overloads() if matches_overload(op, glob)}
            if not by_source and not by_overload:
                hint = near_names(glob, [*all_sources(), *aten_overloads()])
                raise UsageError(f"{glob!r} matches no OpInfo and no aten overload.{hint}")
            sources |= by_source
            overloads |= by_overload
        return cls(frozenset(sources), frozenset(overloads))

    def leads_to_overload(self, op: str) -> bool:
        return not self.overloads.isdisjoint(forms.all_forms(op))

    def covers(self, case: Case) -> bool:
        return case.origin in self.sources or case.call.op in self.overloads


def no_progress(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    return items


def in_workers(
    work: Callable[..., Any], tasks: Sequence[Any], settings: Settings, label: str, progress: Progress
) -> Iterable[Any]:
    results = run_tasks(work, tasks, jobs=settings.jobs, timeout=settings.timeout, fork=settings.device == "cpu")
    return progress(results, len(tasks), label)


def _harvest_source(selection: Selection, settings: Settings, name: str, steps: Steps) -> Harvest:
    @functools.cache
    def wanted(op: str) -> bool:
        return op.startswith(NAMESPACES) and (name in selection.sources or selection.leads_to_overload(op))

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
        tally.mishaps += result.mishaps
        tally.not_plain |= result.not_plain
        for key, case in result.cases.items():
            by_overload[case.call.op].setdefault(key, case)
    return sorted((list(cases.values()) for cases in by_overload.values()), key=len, reverse=True)


def variants_of(cases: Sequence[Case], settings: Settings, rng: Random) -> Iterator[Case]:
    """Seeded variants of one overload's valid calls: `rounds` of each layout, and of each probe if it has a rule."""
    small = [case for case in cases if sum(meta.numel for meta in case.call.tensors) <= MAX_VARIED_ELEMENTS]
    # Most samples have one or two dims, and most layout faults need more; so each rank gets an equal share.
    by_rank = defaultdict(list)
    for case in small or cases:
        by_rank[max((len(meta.sizes) for meta in case.call.tensors), default=0)].append(case)
    groups = [group for rank, group in by_rank.items() for _ in range(1 if rank < 2 else 3)]
    if not groups:
        return
    op = cases[0].call.op
    layouts = [name for name in LAYOUTS if not (name in SHRUNK_TO and is_rigid(op))]
    for _, variant in itertools.product(range(settings.rounds), layouts):
        case = rng.choice(rng.choice(groups))
        yield case.varied(variant, vary(case.call, variant, rng))
    if has_rule(op) and not is_rigid(op):
        for _, (name, probe) in itertools.product(range(settings.rounds), PROBES.items()):
            case = rng.choice(rng.choice(groups))
            yield case.varied(name, probe(case.call, rng))


def check_overload(selection: Selection, settings: Settings, cases: Sequence[Case], steps: Steps) -> Tally:
    """Check one overload's calls as given, then in variants, then the same in its other forms."""
    rng = Random(f"{settings.seed} {cases[0].call.op}")
    seed_everything(settings.seed, cases[0].call.op)
    judge = Judge(dynamic=settings.dynamic, steps=steps, record=settings.record)
    seen: set[str] = set()

    def attempt(case: Case, with_out: bool) -> bool:
        """Whether the real kernel accepts the case."""
        key = repr(case.call)
        if key in seen or is_undefined(case.call):
            return False
        seen.add(key)
        real = judge.check(case) if selection.covers(case) else judge.run_real(case)
        if real is None or real.outcome.error:
            return False
        # Seeded by the call, so that builds which differ in one outcome still make the same other calls.
        if with_out and (out_case := forms.with_out(case, real.outcome, Random(f"{settings.seed} {key}"))):
            attempt(out_case, False)
        return True

    def attempt_all(given: Sequence[Case]) -> list[Case]:
        valid = [case for index, case in enumerate(given) if attempt(case, index < settings.rounds)]
        for case in variants_of(valid, settings, rng):
            attempt(case, case.variant in LAYOUTS and rng.random() < 0.5)
        return valid

    with quietly(), disabled() if settings.stock else nullcontext():
        valid = attempt_all(cases)
        some = rng.sample(valid, min(len(valid), 4 * settings.rounds))
        for form_cases in zip(*map(forms.siblings, some), strict=True):
            attempt_all(form_cases)
    return judge.tally


def check_gathered(
    selection: Selection,
    settings: Settings,
    gathered: Sequence[list[Case]],
    tally: Tally,
    progress: Progress = no_progress,
) -> Tally:
    all_rules()  # Loaded before the workers are forked.
    work = functools.partial(check_overload, selection, settings)
    with disabled() if settings.stock else nullcontext():  # Once here, so that forked workers need not.
        for part in in_workers(work, gathered, settings, "Checking stock" if settings.stock else "Checking", progress):
            tally.merge(part)
    return tally
