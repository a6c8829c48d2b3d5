"""A rule that defers leaves the call to torch's own code."""

import logging

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fakekernels
from fakekernels.check.explain.counts import deferred_shares
from fakekernels.check.runners.capture import Capture
from fakekernels.check.sweep.trials import Trials
from fakekernels.dispatch.deferral import carry_on, stock_answers
from fakekernels.rules.results import Defer, like
from tests.support import aten, on_fakes, planted, swapped, tensors

# Stock answers these by a shortcut, a decomposition, a Python meta, a C++ meta, a handler, and not at all.
CALLS = {
    "aten.mul.Tensor": (swapped(1, 3, 4), 2),
    "aten.log_sigmoid_forward.default": (swapped(3, 4),),
    "aten._fft_c2c.default": (swapped(2, 3, 4, dtype=torch.complex64), [0], 0, True),
    "aten.avg_pool2d.out": (swapped(1, 2, 4, 4), [2, 2]),
    "aten.index.Tensor": (swapped(3, 4), [torch.tensor([0, 1])]),
    "aten.geqrf.default": (swapped(3, 4),),
}


def outcome(name, static):
    _, packet, overload = name.split(".")
    op = getattr(getattr(aten, packet), overload)

    def call(*args):
        return op(*args, **({"out": torch.empty(0)} if overload == "out" else {}))

    try:
        return [(x.dtype, str(x.shape), str(x.stride())) for x in tensors(on_fakes(call, *CALLS[name], static=static))]
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_a_deferred_call_ends_as_on_stock(name, static):
    with fakekernels.disabled():
        stock = outcome(name, static)
    asked = []
    with planted(name, lambda on, *args, **out: asked.append(on.device) or Defer("planted")):
        assert outcome(name, static) == stock
    assert set(asked) == {"cpu"}


def test_a_deferred_call_writes_to_its_real_tensor_once():
    with (
        planted("aten.add_.Tensor", lambda on, *args: Defer("planted")),
        torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True),
    ):
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        x = mode.from_tensor(torch.zeros(3))
        with mode:
            assert bool(x.add_(1).sum().item() == 3)


def test_a_failure_of_stock_is_logged_only_where_the_user_meets_it(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch._subclasses.fake_tensor"), "handlers", [caplog.handler])
    with FakeTensorMode() as mode:
        call = mode, aten.mm.default, (torch.empty(2, 3), torch.empty(4, 5)), {}
        with pytest.raises(RuntimeError), stock_answers(mode):
            carry_on(*call)
        assert not caplog.records
        with pytest.raises(RuntimeError):
            carry_on(*call)
        assert "failed while attempting to run meta" in caplog.text


def test_the_checker_reports_the_share_of_calls_that_a_rule_leaves_to_stock():
    with Capture("test") as capture:
        torch.ones(3).neg()
        torch.ones(3, 2).neg()
    trials = Trials()
    with planted("aten.neg.default", lambda on, x: Defer("a vector") if x.ndim == 1 else like(x)):
        for case in capture.cases.values():
            trials.check(case)
    assert deferred_shares(trials.tally) == {"aten.neg.default": 0.5}
