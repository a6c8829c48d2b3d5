"""Runs calls through torch.compile and Inductor, many in a graph, and compares the results with eager's."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule

from fakekernels.check.drivers.sweep import (
    Progress,
    Selection,
    Settings,
    held_against_stock,
    in_workers,
    no_progress,
)
from fakekernels.check.drivers.trials import Judge
from fakekernels.check.inputs.draws import MAX_VARIED_ELEMENTS
from fakekernels.check.inputs.variants import overlaps_itself, resized, vary
from fakekernels.check.model.calls import Call, Describer, Outcome, leaves
from fakekernels.check.model.cases import Case, tensors_in
from fakekernels.check.model.findings import Finding, Suspect, Tally
from fakekernels.check.reporting.repro import WITH_GRADIENT
from fakekernels.check.runners.pool import Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import is_informative
from fakekernels.check.verdicts.compare import Difference, Kind
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.check.verdicts.conditions import is_undefined
from fakekernels.hooks.patch import disabled, is_enabled
from fakekernels.schemas import find_overload, out_names

# The first two are always tried; each further round adds one.
VARIANTS = ("permuted", "channels-last", "gapped", "offset", "size-1", "expanded", "overlapping", "conjugated", "empty")
_CALLS_A_GRAPH = 24
_SECONDS_A_GRAPH = 900
_UNINITIALISED = re.compile(r"empty|resize|_ctc_loss\.|log_sigmoid_forward|mkldnn_rnn_layer\.|_pack|_to_int4pack")
_DECLINED = ("Unsupported", "UserError", "UncapturedHigherOrderOpError")


class _Run(NamedTuple):
    outcome: Outcome
    values: list[Any]  # The outputs, the tensor arguments afterwards, and the gradients.


def values_are_determined(op: str) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in find_overload(op).tags and "attention" not in op
    return not is_random and not _UNINITIALISED.search(op)


def _inputs(case: Case) -> list[Tensor]:
    tensors = case.build()
    if case.variant.endswith(
        WITH_GRADIENT
    ):  # Only the first: statistics, weights of a loss and the like are not differentiable.
        tensors[0].requires_grad_()
    return tensors


def _differentiated(case: Case) -> Case:
    """Channels-last calls are differentiated where eager can; the others show what inference compiles to."""
    call = case.call
    if (
        case.variant != "channels-last"
        or "backward" in call.op
        or any(call.written())
        or not values_are_determined(call.op)
    ):
        return case
    candidate = case._replace(variant=case.variant + WITH_GRADIENT)
    try:
        (run,) = _run([candidate], _graph_of([candidate]))
    except Exception:
        return case
    return candidate if len(run.values) > len(run.outcome.outputs) + len(call.tensors) else case


def _graph_of(cases: Sequence[Case]) -> GraphModule:
    graph = torch.fx.Graph()
    inputs = [
        [graph.placeholder(f"x{at}_{index}") for index in range(len(case.values))] for at, case in enumerate(cases)
    ]
    calls = [
        graph.call_function(case.call.overload, *case.call.bind(own)) for case, own in zip(cases, inputs, strict=True)
    ]
    graph.output(tuple(calls))
    return GraphModule(torch.nn.Module(), graph)


def _run(cases: Sequence[Case], function: Callable[..., Any]) -> list[_Run]:
    inputs = [_inputs(case) for case in cases]
    results = function(*itertools.chain.from_iterable(inputs))
    runs, roots, seeds, leaves_of = [], [], [], {}
    for index, (tensors, result) in enumerate(zip(inputs, results, strict=True)):
        runs.append(_Run(Describer().outcome([], result), [*leaves(result), *tensors]))
        outputs = [each for each in tensors_in(result) if each.requires_grad]
        if outputs and cases[index].variant.endswith(WITH_GRADIENT):
            leaves_of[index] = tensors[0]
            roots += outputs
            seeds += [torch.arange(1, each.numel() + 1).view(each.shape).sin().to(each) for each in outputs]
    if roots:
        for index, gradient in zip(leaves_of, torch.autograd.grad(roots, list(leaves_of.values()), seeds), strict=True):
            runs[index].values.append(gradient)
    return runs


def compile_function(function: Callable[..., Any], dynamic: bool) -> Callable[..., Any]:
    """One whole graph, or an error: a silent fall back to eager would pass any check."""

    def compiled(*args: Any) -> Any:
        torch.compiler.reset()
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
            return torch.compile(function, fullgraph=True, dynamic=dynamic)(*args)

    return compiled


def describe_failure(error: Exception) -> str:
    return str(Outcome.of_error(getattr(error, "inner_exception", error)))


class _Batch:
    def __init__(self, settings: Settings, steps: Steps) -> None:
        self.settings, self.steps, self.tally = settings, steps, Tally()

    def check(self, cases: Sequence[Case]) -> None:
        """A graph that fails is halved until the call that is to blame stands alone."""
        graph = _graph_of(cases)
        try:
            compiled = self.steps.run(lambda: _run(cases, compile_function(graph, self.settings.dynamic)))
        except Exception as error:
            if len(cases) > 1:
                half = len(cases) // 2
                self.check(cases[:half])
                self.check(cases[half:])
            elif type(error).__name__ in _DECLINED:
                self.tally.not_captured.add(cases[0].call.op)
                broken = Difference(Kind.GRAPH_BREAK, "call", "runs", describe_failure(error))
                finding = Finding(cases[0], broken, self.settings.dynamic, is_enabled(), compiled=True)
                self.tally.suspects.append(Suspect(finding, Outcome(), only_if_regression=True))
            else:
                failure = Difference(Kind.COMPILE_ERROR, "call", "runs", describe_failure(error))
                self._enter(cases[0], [failure])
            return
        for case, eager, result in zip(cases, _run(cases, graph), compiled, strict=True):
            found = layout_differences(eager.outcome, result.outcome)
            if found and len(cases) > 1:  # Its repro will stand alone, so the finding must too.
                self.check([case])
            else:
                self._enter(case, found or self._misvalued(case, eager, result))

    def _misvalued(self, case: Case, eager: _Run, compiled: _Run) -> list[Difference]:
        if not values_are_determined(case.call.op):
            self.tally.values["undetermined"] += 1
            return []
        count = len(eager.outcome.outputs)
        names = [f"output {at}" for at in range(count)] + [f"tensor argument {at}" for at in range(len(case.values))]
        wrong = value_differences(names, eager.values, compiled.values)
        if wrong and self._eager_misreads(case, eager):
            self.tally.values["undetermined"] += 1
            return []
        telling = any(map(is_informative, eager.values[:count]))
        self.tally.values["misread" if wrong else "same" if telling else "uninformative"] += 1
        return wrong[:1]

    def _eager_misreads(self, case: Case, eager: _Run) -> bool:
        """Some private kernels take a layout for granted, and their values change with that of their input."""
        plain = case._replace(call=case.call.with_tensors(resized(meta, meta.sizes) for meta in case.call.tensors))
        if any(map(overlaps_itself, case.call.tensors)):  # Such a tensor does not hold the same values.
            return False
        try:
            return bool(value_differences([], _run([plain], _graph_of([plain]))[0].values, eager.values))
        except Exception:
            return False

    def _enter(self, case: Case, found: Sequence[Difference]) -> None:
        findings = self.tally.enter(case, Outcome(), found[:1], self.settings.dynamic, compiled=True)
        self.tally.suspects += [Suspect(finding, Outcome()) for finding in findings]


def _resizes_out(call: Call, real: Outcome) -> bool:
    """torch.compile does not support that."""
    return bool(out_names(call.overload)) and [meta.sizes for meta in call.tensors] != [
        meta.sizes for meta in real.inputs_after
    ]


def _choose(settings: Settings, cases: Sequence[Case], steps: Steps) -> list[Case]:
    """One call that eager accepts for each variant, among those with the most dims."""
    rng, judge = Random(f"{settings.seed} {cases[0].call.op}"), Judge(steps=steps)
    chosen: dict[str, Case] = {}

    def richness(case: Case) -> tuple[bool, int]:
        sizes = max((meta.sizes for meta in case.call.tensors), key=len, default=())
        is_fit = all(0 < meta.numel <= MAX_VARIED_ELEMENTS for meta in case.call.tensors[:1])
        return is_fit, min(sum(size > 1 for size in sizes), 4)

    with quietly():
        for variant in VARIANTS[: 1 + settings.rounds]:
            for case in sorted(rng.sample(cases, len(cases)), key=richness, reverse=True)[:12]:
                varied = case.varied(variant, vary(case.call, variant, rng))
                real = None if is_undefined(varied.call) else judge.run_real(varied)
                if real is not None and real.outcome.error is None and not _resizes_out(varied.call, real.outcome):
                    chosen.setdefault(repr(varied.call), varied)
                    break
    return list(chosen.values())


def _check_batch(settings: Settings, cases: Sequence[Case], steps: Steps) -> Tally:
    batch = _Batch(settings, steps)
    # A forked worker has none of the threads of its parent's compile pool, and would wait for them for ever.
    inductor = torch._inductor.config.patch(size_asserts=True, compile_threads=1)
    with quietly(), inductor, disabled() if settings.stock else nullcontext():
        batch.check([_differentiated(case) for case in cases])
    return batch.tally


def _compile_on_stock(settings: Settings, suspects: Sequence[Suspect], steps: Steps) -> list[Suspect]:
    def is_regression(finding: Finding) -> bool:
        plain = finding.case._replace(variant=finding.case.variant.removesuffix(WITH_GRADIENT))
        stock = _check_batch(dataclasses.replace(settings, stock=True), [plain], steps)
        kinds = {each.finding.kind for each in stock.suspects}
        # Where stock fails to compile, only wrong values are worse.
        is_no_better = Kind.COMPILE_ERROR in kinds and finding.kind is not Kind.VALUES
        return not (kinds if finding.kind is Kind.GRAPH_BREAK else finding.kind in kinds or is_no_better)

    return [each.marked(is_regression(each.finding)) for each in suspects]


def compile_gathered(
    selection: Selection,
    settings: Settings,
    gathered: Sequence[list[Case]],
    tally: Tally,
    progress: Progress = no_progress,
) -> Tally:
    import torch._inductor.compile_fx  # Once, before the workers are forked.

    covered = [kept for cases in gathered if (kept := list(filter(selection.covers, cases)))]
    # FX cannot spell `random_.from`.
    tally.not_captured |= {cases[0].call.op for cases in covered if cases[0].call.op.endswith(".from")}
    covered = [cases for cases in covered if not cases[0].call.op.endswith(".from")]
    chosen = in_workers(functools.partial(_choose, settings), covered, settings, "Choosing calls", progress)
    cases = sorted(itertools.chain.from_iterable(chosen), key=lambda case: (case.call.op, case.variant))
    # Beside a call that changes an input's metadata, AOTAutograd can mix up the outputs of others.
    batches = [[case] for case in cases if torch.Tag.inplace_view in case.call.overload.tags]
    cases = [case for case in cases if torch.Tag.inplace_view not in case.call.overload.tags]
    batches += [cases[start : start + _CALLS_A_GRAPH] for start in range(0, len(cases), _CALLS_A_GRAPH)]
    patient = dataclasses.replace(settings, timeout=max(settings.timeout, _SECONDS_A_GRAPH))
    own = Tally()
    for part in in_workers(functools.partial(_check_batch, settings), batches, patient, "Compiling", progress):
        own.merge(part)
    tally.merge(held_against_stock(own, functools.partial(_compile_on_stock, settings), patient, progress))
    return tally
