"""Holds random programs in eager against the same on fakes, exported and compiled; patched and on stock."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple

import torch

from fakekernels.check.inputs.variants import resized
from fakekernels.check.model.calls import Describer
from fakekernels.check.runners.compiled import describe_failure
from fakekernels.check.runners.fake import new_mode, warm_up
from fakekernels.check.runners.isolation import Sandbox, can_fork, in_parallel
from fakekernels.check.runners.pool import StepLost, Steps, run_tasks
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.sweep.contexts.faults import fault_in, severity
from fakekernels.check.sweep.contexts.programs import CONTEXTS, Context
from fakekernels.check.sweep.contexts.subject import Subject
from fakekernels.check.sweep.overloads import Progress, no_progress
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.compat import enable_python_dispatcher
from fakekernels.hooks import install
from fakekernels.hooks.patch import disabled
from tests.fuzz.programs import EXAMPLE, OTHER, RandomProgram, random_program
from tests.fuzz.transcripts import WAYS, transcript

FAKE, SYMBOLIC, EXPORT, AOT_EAGER, INDUCTOR = "fake", "symbolic", "export", "aot_eager", "inductor"
TRANSCRIBED = {f"fast-{way}": way for way in WAYS}  # These hold the fast paths against the rules alone.
_BATCH, _SECONDS = 50, 300.0


class Regression(NamedTuple):
    seed: int
    way: str
    fault: str
    program: RandomProgram  # Shrunk.


Report = Callable[[Regression], None]


class Results(NamedTuple):
    tried: Counter[str]  # By way.
    wrong: Counter[tuple[str, str]]  # By way, and "stock" or "patched".
    regressions: list[Regression]


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, one: torch.Tensor, other: torch.Tensor) -> Any:
        return self.function(one, other)


def fault_of(program: RandomProgram, way: str, device: str = "cpu") -> str:
    """Empty, or its kind, a colon and the details. A way may be the name of a context."""
    if way in CONTEXTS:
        return _fault_in_context(program, CONTEXTS[way], device)
    make, function = program.load()
    is_fake = way in (FAKE, SYMBOLIC)
    torch.compiler.reset()
    try:
        traced = _traced(function, make(EXAMPLE, device), way)
        for n in (EXAMPLE,) if is_fake else (EXAMPLE, OTHER):
            with torch.compiler.set_stance("force_eager"):
                expected = list(function(*(before := make(n, device))))
            results = list(traced(*(after := make(n, device))))
            if not is_fake and (found := value_differences([], [*expected, *before], [*results, *after])):
                return f"values: {found[0].fake} for {found[0].real}"
            if found := layout_differences(*(Describer(_example).outcome([], each) for each in (expected, results))):
                return f"layout: {found[0].fake} for {found[0].real}"
    except Exception as error:
        return f"error: {describe_failure(error)}"
    return ""


def _example(size: Any) -> int:
    return int(size if type(size) is int else size.node.hint)


def _traced(function: Callable[..., Any], example: Sequence[torch.Tensor], way: str) -> Callable[..., Any]:
    if way == EXPORT:
        dims = [{0: torch.export.Dim.AUTO}] * len(example)
        return torch.export.export(_Module(function), tuple(example), dynamic_shapes=dims).run_decompositions().module()
    if way not in (FAKE, SYMBOLIC):
        return torch.compile(function, backend=way, fullgraph=True, dynamic=True)

    def on_fakes(*inputs: torch.Tensor) -> Any:
        mode = new_mode(cached=True)
        fakes = [mode.from_tensor(x, static_shapes=way == FAKE) for x in inputs]
        with mode, enable_python_dispatcher() if way == SYMBOLIC else nullcontext():  # As under torch.compile.
            return function(*fakes)

    return on_fakes


def _fault_in_context(program: RandomProgram, context: Context, device: str) -> str:
    make, function = program.load()

    def on_copies(*inputs: torch.Tensor) -> list[torch.Tensor]:
        results = list(function(*[x.clone() for x in inputs]))  # Branches and transforms may not write to their inputs.
        return [results[0].flatten()[:0].max()] if context.is_for_refused else results  # Stock accepts it.

    with torch.compiler.set_stance("force_eager"):
        results = Describer().outcome([], function(*make(EXAMPLE, device))).outputs
    contiguous = [resized(each, each.sizes) for each in results]
    fault = fault_in(context, Subject(on_copies, lambda: list(make(EXAMPLE, device)), results, contiguous), True)
    if callable(fault):
        with disabled():
            return fault()
    return fault or ""


def _transcript_of(program: RandomProgram, way: str, device: str) -> str:
    make, function = program.load()
    return "\n".join(transcript(_Module(function), make(EXAMPLE, device), (0,), way))


def _try_batch(device: str, tasks: Sequence[tuple[int, Sequence[str]]], steps: Steps | None = None) -> Results:
    results = Results(Counter(), Counter(), [])
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # TF32 is too coarse for the tolerances.
    with quietly(), exact, _side(None, device) as stock, _side(True, device) as patched, _side(False, device) as slow:

        def judge(program: RandomProgram, way: str) -> tuple[str, str]:
            """The faults of stock and of the patch."""
            if way in TRANSCRIBED:
                off, on = (
                    _ask(side, _transcript_of, program, TRANSCRIBED[way], device).splitlines()
                    for side in (slow, patched)
                )
                return "", next((f"error: {b} for {a}" for a, b in zip_longest(off, on) if a != b), "")
            return _ask(stock, fault_of, program, way, device), _ask(patched, fault_of, program, way, device)

        for seed, ways in tasks:
            program = random_program(seed)
            for way in ways:
                theirs, ours = judge(program, way)
                results.tried[way] += 1
                results.wrong.update({(way, "stock"): bool(theirs), (way, "patched"): bool(ours)})
                if severity(ours) > severity(theirs):
                    results.regressions.append(_shrunk(Regression(seed, way, ours, program), judge))
    return results


def _side(is_fast: bool | None, device: str) -> Sandbox[tuple[Any, ...], str]:
    """Stock for None. Except on a GPU, each side has its own process, so that none meets what another has cached."""
    choice = install.active()

    def run(task: tuple[Any, ...]) -> str:
        install.activate(None if is_fast is None else choice._replace(fast=is_fast))
        return str(task[0](*task[1:]))

    return Sandbox(run, device, _SECONDS, is_ours=True)


def _ask(side: Sandbox[tuple[Any, ...], str], *task: Any) -> str:
    try:
        return side(task)
    except StepLost as lost:
        return f"error: {lost}"


def _shrunk(found: Regression, judge: Callable[[RandomProgram, str], tuple[str, str]]) -> Regression:
    for shorter in filter(RandomProgram.runs, found.program.without_one_step()):
        theirs, ours = judge(shorter, found.way)
        if severity(ours) > severity(theirs):
            return _shrunk(found._replace(fault=ours, program=shorter), judge)
    return found


def try_programs(
    seeds: range,
    shares: Mapping[str, int],
    jobs: int,
    progress: Progress = no_progress,
    report: Report | None = None,
    device: str = "cpu",
) -> Results:
    """Each runs on static and on symbolic fakes. `shares` says how many go in each other way too, one after another.

    `report` is given each regression as it is found.
    """
    others = chain(*(repeat([way], count) for way, count in shares.items()), repeat([]))
    tasks = [(seed, [FAKE, SYMBOLIC, *other]) for seed, other in zip(seeds, others, strict=False)]
    count = max(len(tasks) // _BATCH, jobs)
    batches = [tasks[at::count] for at in range(count)]
    total = Results(Counter(), Counter(), [])
    warm_up()
    work = functools.partial(_try_batch, device)
    if can_fork(device):
        parts = in_parallel(work, batches, device, jobs)
    else:
        parts = run_tasks(work, batches, jobs=jobs, timeout=_SECONDS, fork=False)
    for part in progress(parts, len(batches), "Trying programs"):
        total.tried.update(part.tried)
        total.wrong.update(part.wrong)
        total.regressions.extend(part.regressions)
        if report:
            for regression in part.regressions:
                report(regression)
    return total
