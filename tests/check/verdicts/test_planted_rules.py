"""The checker must catch a wrong rule, whichever property it gets wrong."""

import contextlib

import pytest
import torch

from fakekernels.check.explain.counts import counts
from fakekernels.check.explain.findings import repro_of
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.capture import Capture
from fakekernels.check.sweep.trials import Trials
from fakekernels.rules.results import Resized, View, WithEffects, alias_of, like, new
from tests.support import aten, planted, swapped

FLIP = "aten.flip.default"


def judged(function, *args):
    with Capture("test") as capture, contextlib.suppress(RuntimeError, IndexError):
        function(*args)
    trials = Trials()
    for case in capture.cases.values():
        trials.check(case)
    return trials.tally


def kinds(tally):
    return {finding.kind for finding in tally.findings}


def fail(error):
    raise error


WRONG_RULES = {
    Kind.SIZE: lambda on, x, dims: new([3], x.dtype),
    Kind.STRIDE: lambda on, x, dims: new(x.shape, x.dtype),
    Kind.VALUES: lambda on, x, dims: new(x.shape, x.dtype),
    Kind.UNIT_STRIDE: lambda on, x, dims: like(x)._replace(strides=(99, *x.stride()[1:])),
    Kind.DTYPE: lambda on, x, dims: like(x, torch.complex128),
    Kind.DEVICE: lambda on, x, dims: torch.empty_like(x, device="meta"),
    Kind.OFFSET: lambda on, x, dims: View(x.new_empty(99), x.shape, x.stride(), 1),
    Kind.CONJ: lambda on, x, dims: like(x)._replace(conj=True),
    Kind.NEG: lambda on, x, dims: like(x)._replace(neg=True),
    Kind.ALIASING: lambda on, x, dims: alias_of(x),
    Kind.MUTATION: lambda on, x, dims: WithEffects(like(x), [Resized(x, new([2], x.dtype))]),
    Kind.TOO_STRICT: lambda on, x, dims: fail(RuntimeError("no")),
}


@pytest.mark.parametrize("kind", WRONG_RULES, ids=str)
def test_each_property_is_compared(kind):
    x = swapped(1, 3, 4, dtype=torch.complex64)
    assert kinds(judged(aten.flip, x, [1])) == set()
    with planted(FLIP, WRONG_RULES[kind]):
        tally = judged(aten.flip, x, [1])
        assert kind in kinds(tally)
        repro = repro_of(next(finding for finding in tally.findings if finding.kind is kind))
        with pytest.raises(AssertionError, match="real"):
            exec(repro, {})
    exec(repro, {})


@pytest.mark.parametrize(
    ("kind", "rule"),
    [(Kind.TOO_LENIENT, lambda on, x, dims: like(x)), (Kind.ERROR_TYPE, lambda on, x, dims: fail(OverflowError("no")))],
)
def test_refusals_are_compared(kind, rule):
    assert kinds(judged(aten.flip, torch.randn(3), [5])) == set()
    with planted(FLIP, rule):
        assert kinds(judged(aten.flip, torch.randn(3), [5])) == {kind}


def test_a_refusal_that_data_decides_is_no_finding():
    tally = judged(torch.gather, torch.randn(3), 0, torch.tensor([7]))
    assert (kinds(tally), counts(tally)["calls that only data decides"]) == (set(), 1)


def test_an_all_nan_result_is_uninformative_but_its_metadata_counts():
    negative = -swapped(3, 4).abs()
    assert judged(torch.igamma, negative, negative).values == {"uninformative": 1}
    assert judged(torch.igamma, -negative, -negative).values == {"same": 1}
    with planted("aten.igamma.default", lambda on, x, other: new(x.shape, x.dtype)):
        assert kinds(judged(torch.igamma, negative, negative)) == {Kind.STRIDE}
