import functools
import os
import time

import torch

from fakekernels.check.model.settings import Settings
from fakekernels.check.runners.capture import Capture
from fakekernels.check.runners.pool import StepLost, Steps, run_tasks
from fakekernels.check.sweep.overloads import check_overload
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.sweep.sources import harvest
from fakekernels.check.sweep.trials import Trials
from fakekernels.rules.results import like
from tests.support import planted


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

    def damaged_once(on, x):
        if not marker.exists():
            marker.touch()
            raise SystemError("unknown opcode")
        return like(x)

    with Capture("test") as capture:
        torch.ones(3).neg()
    (case,) = (each for each in capture.cases.values() if each.call.op == "aten.neg.default")

    def work(case, steps):
        trials = Trials(steps=steps)
        trials.check(case)
        return trials.tally

    with planted(case.call.op, damaged_once):
        (tally,) = run_tasks(work, [case], jobs=1, timeout=30, fork=True)
    assert marker.exists()
    assert (tally.calls.total(), tally.findings) == (1, [])
