"""Calls that stock's dispatch cache tells apart stay apart under our shorter key."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import fakekernels
from tests.support import IN_CPP_MODE, aten, metadata

pytestmark = pytest.mark.skipif(IN_CPP_MODE, reason="the C++ fake mode has no such cache")


def distinct_calls():
    """Each differs from another in one thing that the key must hold."""
    x, z = torch.ones(3, 3), torch.ones(3, 3, dtype=torch.complex64)
    wide = torch.ones(12)
    with torch.inference_mode():
        inference = torch.ones(3, 3)
    tensors = [x, x.t(), x.double(), x.view(9), wide[:9].view(3, 3), wide[3:].view(3, 3), z, inference]
    tensors += [torch.ones(3, 3, requires_grad=True), torch.ones(3, 3, device="meta")]
    calls = [(aten.mul.Scalar, each, 1) for each in tensors]
    calls += [(aten.mul.Scalar, x.bool(), number) for number in (1, 1.0, True)]
    calls += [(aten.unsqueeze.default, each, 0) for each in (z, z.conj(), z.imag, z.conj().imag)]
    return calls + [(aten.view.default, x, sizes) for sizes in ([9], [1, 9], [9, 1])]


def run_twice():
    """The results of both passes, and the number of misses in each."""
    with FakeTensorMode():
        calls = distinct_calls()
        FakeTensorMode.cache_clear()
        passes = []
        for _ in range(2):
            before = FakeTensorMode.cache_info().misses
            results = metadata([op(*args) for op, *args in calls])
            passes.append((results, FakeTensorMode.cache_info().misses - before))
    return passes


def test_the_memo_tells_apart_the_calls_whose_results_differ():
    (first, _), (second, _) = run_twice()
    assert first == second == metadata([op(*args) for op, *args in distinct_calls()])


def test_every_distinct_call_misses_once_and_then_hits():
    fakekernels.enable(fast=False)
    real = [op(*args) for op, *args in distinct_calls()]
    (first, misses), (second, later_misses) = run_twice()
    assert first == second == metadata(real)
    assert misses >= len(real)
    assert later_misses == 0


def test_constants_and_fakes_of_another_mode_never_hit():
    with FakeTensorMode():
        foreign = torch.ones(3)
    with FakeTensorMode():
        assert [torch.tensor(number).mul(2).item() for number in (3, 4)] == [6, 8]
        torch.ones(3).sin()
        with pytest.raises(AssertionError, match="Mixing fake modes"):
            foreign.sin()
