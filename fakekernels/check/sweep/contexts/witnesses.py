"""Finds, for each overload, a call on which its rule differs from stock in layout, and one that it alone refuses."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fakekernels.check.inputs.draws import MAX_VARIED_ELEMENTS
from fakekernels.check.inputs.variants import overlaps_itself
from fakekernels.check.model.calls import Outcome, TensorMeta
from fakekernels.check.model.cases import Case
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.verdict import Kind, NotRun
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.real import RealRun
from fakekernels.check.sweep.overloads import check_overload
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.sweep.trials import Trials
from fakekernels.check.verdicts.compare import output_kinds
from fakekernels.dispatch.deferral import stock_answers
from fakekernels.hooks.patch import active_rules

_SYMBOLIC_TRIES = 3  # Stock has other fakes for symbolic sizes, which are slow.


class Witness(NamedTuple):
    case: Case
    results: tuple[TensorMeta, ...]  # Eager's.
    on_stock: tuple[TensorMeta, ...]
    is_refused: bool  # By the rule.


def _tensors(outcome: Outcome) -> tuple[TensorMeta, ...]:
    return tuple(each for each in outcome.outputs if isinstance(each, TensorMeta))


def _plainness(case: Case) -> tuple[bool, ...]:
    """Torch traces few programs whose inputs overlap, have a lazy bit or are empty."""
    metas = case.call.tensors
    is_apart = len({meta.storage for meta in metas}) == len(metas) and not any(map(overlaps_itself, metas))
    return is_apart, not any(meta.conj or meta.neg for meta in metas), all(meta.numel for meta in metas)


class _Search(Trials):
    def __init__(self, steps: Steps) -> None:
        super().__init__(steps=steps)
        self.best: dict[tuple[str, bool], tuple[Any, Witness]] = {}
        self._symbolic_tries: dict[str, int] = {}

    def check(self, case: Case) -> RealRun | NotRun:
        real, call = self.run_real(case), case.call
        is_small = sum(meta.numel for meta in call.tensors) <= MAX_VARIED_ELEMENTS
        # FX cannot spell an overload called `from`.
        is_usable = is_small and case.onednn and call.op in active_rules() and not call.op.endswith(".from")
        if is_usable and not isinstance(real, NotRun) and not real.is_made_up:
            with contextlib.suppress(StepLost):
                self.steps.run(lambda: self._compare(case, real.outcome))
        return real

    def _compare(self, case: Case, real: Outcome, dynamic: bool = False) -> None:
        op, plainness = case.call.op, _plainness(case)
        if (known := self.best.get((op, bool(real.error)))) and all(known[0]):
            return
        ours = run_fake(case.call, real, dynamic=dynamic)
        if bool(ours.error) != bool(real.error):  # The check of single calls reports it.
            return
        with stock_answers(None):
            stock = run_fake(case.call, real, dynamic=dynamic)
        results, predicted = _tensors(real), _tensors(stock)
        if stock.error or any(meta.layout != torch.strided for meta in results):
            return
        kinds = {kind for pair in zip(_tensors(ours), predicted, strict=False) for kind in output_kinds(*pair)}
        if real.error:
            self._keep(plainness, Witness(case, (), (), True))
        elif kinds & {Kind.STRIDE, Kind.UNIT_STRIDE} and len(results) == len(predicted):
            self._keep((*plainness, Kind.STRIDE in kinds), Witness(case, results, predicted, False))
        elif case.variant in ("permuted", "channels-last") and self._symbolic_tries.get(op, 0) < _SYMBOLIC_TRIES:
            self._symbolic_tries[op] = self._symbolic_tries.get(op, 0) + 1
            if not dynamic and not any(case.call.written()):
                self._compare(case, real, dynamic=True)

    def _keep(self, merit: tuple[bool, ...], witness: Witness) -> None:
        key = witness.case.call.op, witness.is_refused
        if key not in self.best or merit > self.best[key][0]:
            self.best[key] = merit, witness


def find_witnesses(selection: Selection, settings: Settings, cases: Sequence[Case], steps: Steps) -> list[Witness]:
    """Among the calls that a check of this overload and its other forms would make."""
    search = _Search(steps)
    check_overload(selection, settings, cases, steps, search)
    return [witness for _, witness in search.best.values()]
