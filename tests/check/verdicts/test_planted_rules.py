"""The checker must catch a wrong rule, whichever property it gets wrong."""

import contextlib
import functools
import os
import time

import pytest
import torch

from fakekernels.check.drivers.sweep import Selection, Settings, check_overload
from fakekernels.check.drivers.trials import Judge
from fakekernels.check.inputs.samples import OWN_SOURCES
from fakekernels.check.inputs.sources import harvest
from fakekernels.check.runners.capture import Capture
from fakekernels.check.runners.pool import StepLost, Steps, run_tasks
from fakekernels.check.verdicts.compare import Kind
from fakekernels.rules.results import Resized, View, WithEffects, alias_of, like, new
from tests.support import aten, planted, swapped

FLIP = "aten.flip.default"


def judged(function, *args):
    with Capture("test") as capture, contextlib.suppress(RuntimeError, IndexError):
        function(*args)
    judge = Judge()
    for case in capture.cases.values():
        judge.check(case)
    return judge.tally


def kinds(tally):
    return {finding.kind for finding in tally.findings}


def fail(error):
    raise error


WRONG_RULES = {
    Kind.SIZE: lambda x, dims: new([3], x.dtype),
    Kind.STRIDE: lambda x, dims: new(x.shape, x.dtype),
    Kind.VALUES: lambda x, dims: new(x.shape, x.dtype),
    Kind.UNIT_STRIDE: lambda x, dims: like(x)._replace(strides=(99, *x.stride()[1:])),
    Kind.DTYPE: lambda x, dims: like(x, torch.complex128),
    Kind.DEVICE: lambda x, dims: torch.empty_like(x, device="meta"),
    Kind.OFFSET: lambda x, dims: View(x.new_empty(99), x.shape, x.stride(), 1),
    Kind.CONJ: lambda x, dims: like(x)._replace(conj=True),
    Kind.NEG: lambda x, dims: like(x)._replace(neg=True),
    Kind.ALIASING: lambda x, dims: alias_of(x),
    Kind.MUTATION: lambda x, dims: WithEffects(like(x), [Resized(x, new([2], x.dtype))]),
    Kind.TOO_STRICT: lambda x, dims: fail(RuntimeError("no")),
}


@pytest.mark.parametrize("kind", WRONG_RULES, ids=str)
def test_each_property_is_compared(kind):
    x = swapped(1, 3, 4, dtype=torch.complex64)
    assert kinds(judged(aten.flip, x, [1])) == set()
    with planted(FLIP, WRONG_RULES[kind]):
        tally = judged(aten.flip, x, [1])
        assert kind in kinds(tally)
        repro = next(finding for finding in tally.findings if finding.kind is kind).repro
        with pytest.raises(AssertionError, match="real"):
            exec(repro, {})
    exec(repro, {})


@pytest.mark.parametrize(
    ("kind", "rule"),
    [(Kind.TOO_LENIENT, lambda x, dims: like(x)), (Kind.ERROR_TYPE, lambda x, dims: fail(OverflowError("no")))],
)
def test_refusals_are_compared(kind, rule):
    assert kinds(judged(aten.flip, torch.randn(3), [5])) == set()
    with planted(FLIP, rule):
        assert kinds(judged(aten.flip, torch.randn(3), [5])) == {kind}


def test_a_refusal_that_data_decides_is_no_finding():
    tally = judged(torch.gather, torch.randn(3), 0, torch.tensor([7]))
    assert (kinds(tally), tally.data_dependent) == (set(), 1)


def test_an_all_nan_result_is_uninformative_but_its_metadata_counts():
    negative = -swapped(3, 4).abs()
    assert judged(torch.igamma, negative, negative).values == {"uninformative": 1}
    assert judged(torch.igamma, -negative, -negative).values == {"same": 1}
    with planted("aten.igamma.default", lambda x, other: new(x.shape, x.dtype)):
        assert kinds(judged(torch.igamma, negative, negative)) == {Kind.STRIDE}


@pytest.mark.parametrize("name", sorted(OWN_SOURCES))
def test_eager_does_what_our_samples_expect(name):
    """Among them are group norm's empty extents, which only some releases accept."""
    result = harvest(name, "cpu", torch.float32, 0, lambda op: True, Steps())
    assert result.mishaps == []
    assert result.cases or (name == "own.mkldnn" and not torch.backends.mkldnn.is_available())


def _risky(task, steps):
    results = []
    for action in (lambda: "before", {"crash": os.abort, "hang": lambda: time.sleep(600)}[task], lambda: "after"):
        try:
            results.append(steps.run(action, real=True))
        except StepLost as lost:
            results.append(str(lost))
    return results


def test_workers_can_be_spawned_as_they_are_for_cuda_and_off_linux():
    selection, settings = Selection.matching(["fft.own.dims"]), Settings(rounds=1)
    cases = list(
        harvest("fft.own.dims", "cpu", torch.float32, 0, "aten._fft_c2c.default".__eq__, Steps()).cases.values()
    )
    work = functools.partial(check_overload, selection, settings)
    (tally,) = run_tasks(work, [cases], jobs=1, timeout=30, fork=False)
    assert tally.calls == work(cases, Steps()).calls != {}


def test_a_crash_or_a_hang_costs_one_step():
    assert sorted(run_tasks(_risky, ["crash", "hang"], jobs=2, timeout=2, fork=True)) == [
        ["before", "crashed (SIGABRT)", "after"],
        ["before", "hung for over 2 s", "after"],
    ]


def test_a_worker_whose_interpreter_was_damaged_is_replaced(tmp_path):
    marker = tmp_path / "failed"

    def damaged_once(x):
        if not marker.exists():
            marker.touch()
            raise SystemError("unknown opcode")
        return like(x)

    with Capture("test") as capture:
        torch.ones(3).neg()
    (case,) = (each for each in capture.cases.values() if each.call.op == "aten.neg.default")

    def work(case, steps):
        judge = Judge(steps=steps)
        judge.check(case)
        return judge.tally

    with planted(case.call.op, damaged_once):
        (tally,) = run_tasks(work, [case], jobs=1, timeout=30, fork=True)
    assert marker.exists()
    assert (tally.calls.total(), tally.findings) == (1, [])
