"""The fake-incorrect list as a ratchet."""

import pytest
import torch

from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.fault_list import FIXED, GRAPH_BREAK, OPEN, Entry
from fakekernels.check.sweep import coverage
from fakekernels.check.sweep.full_runs import measure
from fakekernels.kernels.catalogue import rule_for
from fakekernels.rules.results import Defer, contiguous_like
from tests.support import planted

VERSION = fault_list.installed_version()
is_measured = pytest.mark.skipif(
    not fault_list.for_this_build(fault_list.load()), reason=f"torch {VERSION} is not on the list"
)


@pytest.mark.slow
@pytest.mark.sweep
@is_measured
@pytest.mark.parametrize(
    ("settings", "sample"),
    [
        pytest.param([Settings()], None, id="all of float32"),
        pytest.param(
            [Settings(dtype=each, rounds=2) for each in (torch.bfloat16, torch.int64)], 150, id="other dtypes"
        ),
        pytest.param([Settings(dynamic=True, rounds=1)], 80, id="symbolic"),
    ],
)
def test_what_is_wrong_is_exactly_what_is_listed_as_open(settings, sample):
    (tally,) = measure([], settings, [False], compiled=False, sample=sample)
    breaks = fault_list.ratchet_breaks(tally, fault_list.load())
    assert [each for each in breaks if sample is None or not each.startswith("listed as open")] == []
    assert len(tally.calls) >= (sample or 1500)
    if sample is None:
        assert tally.gaps == []
        fallbacks = coverage.judge_all(inductor_fallbacks(), tally, settings[0])
        unsampled = [each.op for each in fallbacks if each.status is coverage.Status.NO_SAMPLES]
        assert [op for op in unsampled if "sparse" not in op] == []


@pytest.mark.slow
@pytest.mark.sweep
@is_measured
def test_a_seeded_sample_compiles_to_eagers_results():
    (tally,) = measure([], [Settings(rounds=1)], [False], compiled=True, sample=50)
    breaks = fault_list.ratchet_breaks(tally, fault_list.load(), compiled=True)
    if not any(each.is_compiled for each in fault_list.for_this_build(fault_list.load())):
        breaks = [each for each in tally.findings if each.regression]  # Stock's own faults are not listed here.
    assert breaks == []
    assert tally.values["same"] > 40


def test_the_ratchet_fails_both_ways():
    def check():
        return measure(["nn.functional.channel_shuffle"], [Settings(rounds=2)], [False], compiled=False)[0]

    op = "aten.channel_shuffle.default"
    with planted(op, lambda on, x, groups: Defer("planted")):
        wrong = check()
    with planted(op, lambda on, x, groups: contiguous_like(x, torch.float64)):
        worse = check()
    (entry,) = fault_list.measured(Tally(), wrong, [Entry(op, "cpu", VERSION, "", OPEN, "a reason")])
    assert (entry.status, entry.reason, "stride" in entry.kinds.split(",")) == (OPEN, "a reason", True)
    assert fault_list.ratchet_breaks(check(), []) == []
    assert fault_list.ratchet_breaks(check(), [entry]) == [f"listed as open but right: {op}"]
    assert fault_list.ratchet_breaks(wrong, [entry]) == []
    for listed in ([], [entry._replace(kinds="dtype")]):
        assert fault_list.ratchet_breaks(wrong, listed)[0].startswith(f"wrong but not listed as open: {op}")
    assert any(
        each.startswith("worse than") for each in fault_list.ratchet_breaks(worse, [entry._replace(kinds="dtype")])
    )
    assert fault_list.measured(wrong, Tally(), [entry])[0].status == FIXED
    assert fault_list.measured(wrong, Tally(not_captured={op}), [entry])[0].status == GRAPH_BREAK


def test_a_symbolic_entry_excuses_symbolic_checks_alone():
    def check(dynamic):
        settings = Settings(rounds=2, dynamic=dynamic, jobs=1)
        return measure(["nn.functional.channel_shuffle"], [settings], [False], compiled=False)[0]

    op = "aten.channel_shuffle.default"
    with planted(op, lambda on, x, groups: Defer("planted")):
        static, symbolic = check(False), check(True)
    (entry,) = fault_list.with_symbolic_faults([], symbolic, "cpu")
    assert (entry.op, entry.backend, entry.status) == (op, "cpu symbolic", OPEN)
    assert all(fault_list.excuse(each, [entry]) for each in symbolic.findings)
    assert static.findings and not any(fault_list.excuse(each, [entry]) for each in static.findings)
    assert fault_list.with_symbolic_faults([entry._replace(backend="cpu")], symbolic, "cpu")[1:] == []
    assert fault_list.with_symbolic_faults([entry], check(True), "cpu") == []


def test_every_open_entry_has_a_reason_and_the_file_round_trips(tmp_path):
    entries = fault_list.load()
    assert [each.op for each in entries if each.status == OPEN and not each.reason] == []
    assert sum(each.status == FIXED and rule_for(each.op, "cpu") is not None for each in entries) > 500
    fault_list.save(entries, tmp_path / "list.tsv")
    assert (tmp_path / "list.tsv").read_bytes() == fault_list.PATH.read_bytes()
