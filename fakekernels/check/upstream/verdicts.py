"""Makes the comparison that each entry of a list switches off: on stock, and where that fails, with the rules."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from random import Random
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from fakekernels import compat, dry_cuda, mending
from fakekernels.check.inputs.seeds import seed_everything
from fakekernels.check.inputs.variants import vary
from fakekernels.check.model.calls import Describer
from fakekernels.check.model.cases import Case
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.capture import Capture, run_backward
from fakekernels.check.runners.compiled import describe_failure, require_compiler
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.sweep.forms import siblings
from fakekernels.check.sweep.overloads import Progress, gather, in_workers, no_progress
from fakekernels.check.sweep.samples.base import Sample
from fakekernels.check.sweep.selection import Selection, aten_overloads
from fakekernels.check.sweep.sources import all_sources
from fakekernels.check.sweep.trials import Trials
from fakekernels.check.upstream.lists import COMPARISONS, Comparison
from fakekernels.check.verdicts.compare_compiled import layout_differences
from fakekernels.hooks.patch import disabled, enable
from fakekernels.kernels.catalogue import all_rules
from fakekernels.schemas import matches_overload

STALE, CAN_LEAVE, MUST_STAY, NOT_JUDGED = VERDICTS = "stale", "can leave", "must stay", "not judged"
_DTYPES = torch.float32, torch.complex64
_LAYOUTS = "permuted", "gapped", "channels-last"  # As in upstream's tests of all strides.
_OF_STRIDES = {Kind.SIZE, Kind.STRIDE, Kind.DTYPE, Kind.MUTATION, Kind.MISSING, Kind.TOO_STRICT, Kind.CRASH}
_OF_METADATA = _OF_STRIDES | {Kind.OFFSET, Kind.ALIASING, Kind.CONJ, Kind.NEG, Kind.DEVICE}
_SAMPLES_COMPILED, _SECONDS_AN_ENTRY = 4, 900


class Entry(NamedTuple):
    listed_in: str
    name: str


class Judged(NamedTuple):
    entry: Entry
    verdict: str
    reason: str


class _Run(NamedTuple):
    entry: Entry
    calls: int
    fault: str = ""


def judge(entries: Sequence[Entry], settings: Settings, progress: Progress = no_progress) -> list[Judged]:
    enable()
    all_rules()
    if any(COMPARISONS[each.listed_in] in (Comparison.ASSERTIONS, Comparison.COMPILED) for each in entries):
        require_compiler()
        importlib.import_module(compat.INDUCTOR_COMPILE)  # Once, before the workers are forked.
    cases = _cases_of_overloads(entries, settings, progress)
    patient = dataclasses.replace(settings, timeout=_SECONDS_AN_ENTRY)

    def runs(chosen: Sequence[Entry], stock: bool) -> dict[Entry, _Run]:
        work = functools.partial(_run, dataclasses.replace(settings, stock=stock))
        tasks = [(each, cases.get(each, [])) for each in chosen]
        with disabled() if stock else nullcontext():
            label = "Comparing on stock" if stock else "Comparing with the rules"
            return {each.entry: each for each in in_workers(work, tasks, patient, label, progress)} if tasks else {}

    on_stock = runs(entries, True)
    patched = runs([each for each in entries if on_stock[each].fault], False)
    return [_judged(on_stock[each], patched.get(each)) for each in entries]


def _judged(stock: _Run, patched: _Run | None) -> Judged:
    if patched is None and not stock.calls:
        return Judged(stock.entry, NOT_JUDGED, "this torch has no such operator, or no sample of it runs here")
    if patched is None:
        return Judged(stock.entry, STALE, f"stock passes on {stock.calls:,} calls")
    if patched.fault:
        return Judged(stock.entry, MUST_STAY, patched.fault)
    return Judged(stock.entry, CAN_LEAVE, f"the rules pass on {patched.calls:,} calls; on stock, {stock.fault}")


def _overloads(entry: Entry) -> frozenset[str]:
    is_named = COMPARISONS[entry.listed_in] is Comparison.OVERLOAD
    own = (op for op in aten_overloads() if is_named and matches_overload(op, entry.name))
    return frozenset(own)


def _cases_of_overloads(entries: Sequence[Entry], settings: Settings, progress: Progress) -> dict[Entry, list[Case]]:
    """Complex calls only for an overload that no real one reaches, since each dtype runs all samples again."""
    wanted = {each: ops for each in entries if (ops := _overloads(each))}
    found: dict[Entry, list[Case]] = {}
    for dtype in _DTYPES:
        if ops := frozenset().union(*(ops for entry, ops in wanted.items() if entry not in found)):
            gathered = gather(
                Selection(frozenset(), ops), dataclasses.replace(settings, dtype=dtype), Tally(), progress
            )
            cases = [form for cases in gathered for case in cases for form in (case, *siblings(case))]
            found |= {entry: own for entry, ops in wanted.items() if (own := [x for x in cases if x.call.op in ops])}
    return found


def _samples(entry: Entry, device: str, dtype: torch.dtype) -> Iterator[Sample]:
    """An entry is an OpInfo's name, or the operator's that it tests."""
    sources, name = all_sources(), entry.name.removeprefix("aten.").removesuffix(".default")
    tested = [each.full_name for each in compat.op_db if name in (each.aten_name, each.name.rpartition(".")[2])]
    for source in [name] if name in sources and name == entry.name else tested:
        yield from sources[source](device, dtype)


def _run(settings: Settings, task: tuple[Entry, list[Case]], steps: Steps) -> _Run:
    entry, cases = task
    seed_everything(settings.seed, entry.name)
    try:
        with quietly(), dry_cuda.plausible_answers(), disabled() if settings.stock else nullcontext():
            if COMPARISONS[entry.listed_in] in (Comparison.ASSERTIONS, Comparison.COMPILED):
                return steps.run(lambda: _compiled(entry, settings))
            return _on_fakes(entry, cases or steps.run(lambda: _captured(entry, settings)), settings, steps)
    except StepLost as lost:
        return _Run(entry, 0, f"the run {lost}")


def _captured(entry: Entry, settings: Settings) -> list[Case]:
    capture = Capture(entry.name, lambda op: op.startswith("aten."))
    for sample in (each for dtype in _DTYPES for each in _samples(entry, settings.device, dtype)):
        with capture, suppress(Exception):
            result = sample.function(*sample.args, **sample.kwargs)
            if COMPARISONS[entry.listed_in] is Comparison.BACKWARD:
                run_backward(result, (sample.args, sample.kwargs))
    return list(capture.cases.values())


def _on_fakes(entry: Entry, cases: Sequence[Case], settings: Settings, steps: Steps) -> _Run:
    comparison, trials, rng = COMPARISONS[entry.listed_in], Trials(steps=steps), Random(settings.seed)
    layouts = _LAYOUTS if comparison is Comparison.OVERLOAD else ()
    for case in cases:
        for each in (case, *(case.varied(name, vary(case.call, name, rng)) for name in layouts)):
            trials.check(each)
    kinds = _OF_METADATA if comparison is Comparison.BACKWARD else _OF_STRIDES
    faults = [f"{x.case.call} gives {x.real}, and its fake {x.fake}" for x in trials.tally.findings if x.kind in kinds]
    return _Run(entry, trials.tally.accepted.total(), min(faults, key=len, default=""))


def _reversed(x: Tensor) -> Tensor:
    dims = list(reversed(range(x.ndim)))
    return x.permute(dims).contiguous().permute(dims) if x.is_contiguous() else x


def _accepted(samples: Sequence[Sample]) -> Iterator[Sample]:
    """Those with the most dims, as given and with their dims reversed in memory."""

    def richness(sample: Sample) -> tuple[bool, int]:
        first = next((x for x in compat.tree_leaves(sample.args) if isinstance(x, Tensor)), torch.empty(2))
        return 0 < first.numel() < 4096, sum(size > 1 for size in first.shape)

    for sample, change in itertools.product(sorted(samples, key=richness, reverse=True), (lambda x: x, _reversed)):
        args, kwargs = compat.tree_map_only(Tensor, lambda x: change(x.detach()), (sample.args, sample.kwargs))  # noqa: B023
        with suppress(Exception):
            sample.function(*args, **kwargs)
            yield sample._replace(args=args, kwargs=kwargs)


def _compiled(entry: Entry, settings: Settings) -> _Run:
    samples = list(_samples(entry, settings.device, torch.float32))
    if dry_cuda.is_active():  # It makes up what `isfinite().all()` gives for an empty tensor, and `eig` then refuses.
        samples = [x for x in samples if all(y.numel() for y in compat.tree_leaves(x.args) if isinstance(y, Tensor))]
    chosen = list(itertools.islice(_accepted(samples), 2 * _SAMPLES_COMPILED))
    functions, arguments = [each.function for each in chosen], [(each.args, each.kwargs) for each in chosen]

    def together(arguments: Sequence[Any]) -> list[Any]:
        return [function(*args, **kwargs) for function, (args, kwargs) in zip(functions, arguments, strict=True)]

    if not chosen:
        return _Run(entry, 0)
    torch.compiler.reset()
    dynamo = compat.dynamo_config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
    # As upstream's test has it, since Dynamo cannot trace the seeding.
    unseeded = mock.patch.object(*compat.place_of("seeding_wrapper"), lambda op, *args, **kwargs: op(*args, **kwargs))
    try:
        with dynamo, compat.inductor_config.patch(size_asserts=True, compile_threads=1), mending.refused(), unseeded:
            results = torch.compile(together, fullgraph=True, dynamic=False)(arguments)
    except Exception as error:
        return _Run(entry, len(chosen), f"compiling fails with {describe_failure(error)}")
    found = layout_differences(*(Describer().outcome([], each) for each in (together(arguments), results)))
    is_wrong = found and COMPARISONS[entry.listed_in] is Comparison.COMPILED
    return _Run(
        entry, len(chosen), f"eager gives {found[0].real}, and compiled code {found[0].fake}" if is_wrong else ""
    )
