"""Runs calls through torch.compile and Inductor, many in a graph, and compares the results with eager's."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Sequence
from contextlib import nullcontext
from random import Random

import torch

from fakekernels import compat
from fakekernels.check.inputs.draws import MAX_VARIED_ELEMENTS
from fakekernels.check.inputs.variants import vary
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import WITH_GRADIENT, Case
from fakekernels.check.model.findings import Finding, Suspect
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Difference, Kind, Mismatch, NotRun, Verdict
from fakekernels.check.runners.compiled import compile_function, describe_failure, graph_of, run_graph
from fakekernels.check.runners.pool import Steps
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.sweep.overloads import Progress, held_against_stock, in_workers, no_progress
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.sweep.trials import Trials
from fakekernels.check.verdicts.compare_compiled import layout_differences
from fakekernels.check.verdicts.decide_compiled import values_are_determined, verdict_on_compiled
from fakekernels.hooks.patch import disabled, is_enabled
from fakekernels.schemas import out_names

# The first two are always tried; each further round adds one.
VARIANTS = ("permuted", "channels-last", "gapped", "offset", "size-1", "expanded", "overlapping", "conjugated", "empty")
_CALLS_A_GRAPH = 24
_SECONDS_A_GRAPH = 900
_DECLINED = ("Unsupported", "UserError", "UncapturedHigherOrderOpError")
_GRAPH_BREAK = NotRun("Dynamo breaks the graph")


def _differentiated(case: Case) -> Case:
    """Channels-last calls are differentiated where eager can; the others show what inference compiles to."""
    call = case.call
    if (
        case.variant != "channels-last"
        or "backward" in call.op
        or any(call.written())
        or not values_are_determined(call)
    ):
        return case
    candidate = case._replace(variant=case.variant + WITH_GRADIENT)
    try:
        (run,) = run_graph([candidate], graph_of([candidate]))
    except Exception:
        return case
    return candidate if len(run.values) > len(run.outcome.outputs) + len(call.tensors) else case


class _Batch:
    def __init__(self, settings: Settings, steps: Steps) -> None:
        self.settings, self.steps, self.tally = settings, steps, Tally()

    def check(self, cases: Sequence[Case]) -> None:
        """A graph that fails is halved until the call that is to blame stands alone."""
        graph = graph_of(cases)
        try:
            compiled = self.steps.run(lambda: run_graph(cases, compile_function(graph, self.settings.dynamic)))
        except Exception as error:
            if len(cases) > 1:
                half = len(cases) // 2
                self.check(cases[:half])
                self.check(cases[half:])
            elif type(error).__name__ in _DECLINED:
                self.tally.not_captured.add(cases[0].call.op)
                broken = Difference(Kind.GRAPH_BREAK, "call", "runs", describe_failure(error))
                finding = Finding(cases[0], broken, self.settings.dynamic, is_enabled(), compiled=True)
                self.tally.enter(cases[0], _GRAPH_BREAK)
                self.tally.suspects.append(Suspect(finding, Outcome(), otherwise=_GRAPH_BREAK))
            else:
                failure = Difference(Kind.COMPILE_ERROR, "call", "runs", describe_failure(error))
                self._enter(cases[0], Mismatch((failure,)))
            return
        for case, eager, result in zip(cases, run_graph(cases, graph), compiled, strict=True):
            # A finding's repro will stand alone, so the finding must too.
            if len(cases) > 1 and layout_differences(eager.outcome, result.outcome):
                self.check([case])
            else:
                self._enter(case, verdict_on_compiled(case, eager, result))

    def _enter(self, case: Case, verdict: Verdict) -> None:
        findings = self.tally.enter(case, verdict, dynamic=self.settings.dynamic, compiled=True)
        self.tally.suspects += [Suspect(finding, Outcome()) for finding in findings]


def _resizes_out(call: Call, real: Outcome) -> bool:
    return bool(out_names(call.overload)) and [meta.sizes for meta in call.tensors] != [
        meta.sizes for meta in real.inputs_after
    ]


def _choose(settings: Settings, cases: Sequence[Case], steps: Steps) -> tuple[list[Case], Tally]:
    """One call that eager accepts for each variant, among those with the most dims. The tally has those passed over."""
    rng, trials = Random(f"{settings.seed} {cases[0].call.op}"), Trials(steps=steps)
    chosen: dict[str, Case] = {}

    def richness(case: Case) -> tuple[bool, int]:
        sizes = max((meta.sizes for meta in case.call.tensors), key=len, default=())
        is_fit = all(0 < meta.numel <= MAX_VARIED_ELEMENTS for meta in case.call.tensors[:1])
        return is_fit, min(sum(size > 1 for size in sizes), 4)

    with quietly():
        for variant in VARIANTS[: 1 + settings.rounds]:
            for case in sorted(rng.sample(cases, len(cases)), key=richness, reverse=True)[:12]:
                varied = case.varied(variant, vary(case.call, variant, rng))
                if isinstance(real := trials.run_real(varied), NotRun):
                    trials.tally.enter(varied, real)
                elif real.outcome.error:
                    trials.tally.enter(varied, NotRun("eager refuses the call"))
                elif _resizes_out(varied.call, real.outcome):
                    trials.tally.enter(varied, NotRun("torch.compile cannot resize an out tensor"))
                else:
                    chosen.setdefault(repr(varied.call), varied)
                    break
    return list(chosen.values()), trials.tally


def _check_batch(settings: Settings, cases: Sequence[Case], steps: Steps) -> Tally:
    batch = _Batch(settings, steps)
    # A forked worker has none of the threads of its parent's compile pool, and would wait for them for ever.
    inductor = compat.inductor_config.patch(size_asserts=True, compile_threads=1)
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
    importlib.import_module(compat.INDUCTOR_COMPILE)  # Once, before the workers are forked.

    covered = [kept for cases in gathered if (kept := list(filter(selection.covers, cases)))]
    for first, *_ in covered:
        if first.call.op.endswith(".from"):
            tally.not_captured.add(first.call.op)
            tally.enter(first, NotRun("FX cannot spell an overload called from"))
    covered = [cases for cases in covered if not cases[0].call.op.endswith(".from")]
    cases = []
    for chosen, rest in in_workers(functools.partial(_choose, settings), covered, settings, "Choosing calls", progress):
        cases += chosen
        tally.merge(rest)
    cases.sort(key=lambda case: (case.call.op, case.variant))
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
