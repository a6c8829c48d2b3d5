"""Holds random programs in eager against the same on fakes, exported and compiled; patched and on stock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from fakekernels.check.drivers.sweep import Progress, no_progress
from fakekernels.check.inputs.programs import EXAMPLE, OTHER, RandomProgram, random_program
from fakekernels.check.model.calls import Describer
from fakekernels.check.runners.compiled import describe_failure
from fakekernels.check.runners.fake import new_mode
from fakekernels.check.runners.isolation import Sandbox, in_parallel
from fakekernels.check.runners.pool import StepLost
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.hooks.patch import disabled

WAYS = FAKE, EXPORT, AOT_EAGER, INDUCTOR = "fake", "export", "aot_eager", "inductor"
_SEVERITY = {"": 0, "layout": 1, "error": 2, "values": 3}
_BATCH, _SECONDS = 25, 300.0


class Regression(NamedTuple):
    seed: int
    way: str
    fault: str
    program: RandomProgram  # Shrunk.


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


def fault_of(program: RandomProgram, way: str) -> str:
    """Empty, or "layout", "error" or "values" and then a colon and the details."""
    make, function = program.load()
    torch.compiler.reset()
    try:
        traced = _traced(function, make(EXAMPLE), way)
        for n in (EXAMPLE,) if way == FAKE else (EXAMPLE, OTHER):
            with torch.compiler.set_stance("force_eager"):
                expected = list(function(*(before := make(n))))
            results = list(traced(*(after := make(n))))
            if way != FAKE and (found := value_differences([], [*expected, *before], [*results, *after])):
                return f"values: {found[0].fake} for {found[0].real}"
            if found := layout_differences(*(Describer().outcome([], each) for each in (expected, results))):
                return f"layout: {found[0].fake} for {found[0].real}"
    except Exception as error:
        return f"error: {describe_failure(error)}"
    return ""


def _traced(function: Callable[..., Any], example: Sequence[torch.Tensor], way: str) -> Callable[..., Any]:
    if way == EXPORT:
        dims = [{0: torch.export.Dim.AUTO}] * len(example)
        return torch.export.export(_Module(function), tuple(example), dynamic_shapes=dims).run_decompositions().module()
    if way != FAKE:
        return torch.compile(function, backend=way, fullgraph=True, dynamic=True)

    def on_fakes(*inputs: torch.Tensor) -> Any:
        mode = new_mode()
        fakes = list(map(mode.from_tensor, inputs))
        with mode:
            return function(*fakes)

    return on_fakes


def _severity(fault: str) -> int:
    return _SEVERITY[fault.partition(":")[0]]


def _try_batch(tasks: Sequence[tuple[int, str]]) -> Results:
    results = Results(Counter(), Counter(), [])
    with quietly(), _side(True) as stock, _side(False) as patched:

        def faults(program: RandomProgram, way: str) -> tuple[str, str]:
            return _ask(stock, program, way), _ask(patched, program, way)

        for seed, traced in tasks:
            program = random_program(seed)
            for way in (FAKE, traced):
                theirs, ours = faults(program, way)
                results.tried[way] += 1
                results.wrong.update({(way, "stock"): bool(theirs), (way, "patched"): bool(ours)})
                if _severity(ours) > _severity(theirs):
                    results.regressions.append(_shrunk(Regression(seed, way, ours, program), faults))
    return results


def _side(is_stock: bool) -> Sandbox[tuple[RandomProgram, str], str]:
    """Each side has a process of its own, so that neither meets what the other has cached."""

    def run(task: tuple[RandomProgram, str]) -> str:
        with disabled() if is_stock else nullcontext():
            return fault_of(*task)

    return Sandbox(run, "cpu", _SECONDS)


def _ask(side: Sandbox[tuple[RandomProgram, str], str], program: RandomProgram, way: str) -> str:
    try:
        return side((program, way))
    except StepLost as lost:
        return f"error: {lost}"


def _shrunk(found: Regression, faults: Callable[[RandomProgram, str], tuple[str, str]]) -> Regression:
    for shorter in filter(RandomProgram.runs, found.program.without_one_step()):
        theirs, ours = faults(shorter, found.way)
        if _severity(ours) > _severity(theirs):
            return _shrunk(found._replace(fault=ours, program=shorter), faults)
    return found


def try_programs(seeds: range, inductor: int, jobs: int, progress: Progress = no_progress) -> Results:
    """Each runs on fakes, and in one other way with a dynamic first dim. The first `inductor` go through Inductor."""
    tasks = [(seed, INDUCTOR if at < inductor else (EXPORT, AOT_EAGER)[seed % 2]) for at, seed in enumerate(seeds)]
    batches = [tasks[at : at + _BATCH] for at in range(0, len(tasks), _BATCH)]
    total = Results(Counter(), Counter(), [])
    for part in progress(in_parallel(_try_batch, batches, "cpu", jobs), len(batches), "Trying programs"):
        total.tried.update(part.tried)
        total.wrong.update(part.wrong)
        total.regressions.extend(part.regressions)
    return total
