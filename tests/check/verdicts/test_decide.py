"""One call gets one verdict, whichever driver found it, and nothing is skipped uncounted."""

import contextlib
import json

import pytest
import torch

from fakekernels import crosscheck
from fakekernels.check.explain.counts import verdict_counts
from fakekernels.check.model.calls import Call, TensorMeta
from fakekernels.check.recordings.replay import replay
from fakekernels.check.runners.capture import Capture
from fakekernels.check.storage.recording import Build, Reader, writing
from fakekernels.check.sweep.trials import Trials
from fakekernels.check.user.watch.calls import Watch
from fakekernels.rules.results import like, new
from tests.support import aten, planted, swapped


def calls_of(tally):
    return {status: reasons for status, reasons in verdict_counts(tally)["calls"].items() if reasons}


def by_every_driver(function, args, path):
    """The verdicts of check, run, replay and crosscheck."""
    trials = Trials()
    with Capture("test") as capture:
        function(*args)
    for case in capture.cases.values():
        trials.check(case)
    with writing(path, Build.current("cpu")) as writer, Watch(record=writer.add) as watch:
        function(*args)
    reported = crosscheck(function, args, variants=False).verdicts
    tallies = trials.tally, watch.tally, replay(Reader(path))
    return [*map(calls_of, tallies), {status: reasons for status, reasons in reported.items() if reasons}]


def refuse(on, *args, **outs):
    raise RuntimeError("no")


@pytest.mark.parametrize(
    ("op", "rest", "rule", "expected"),
    [
        (aten.flip.default, [[0]], lambda on, x, dims: like(x), {"match": {"same result": 1}}),
        (aten.flip.default, [[0]], lambda on, x, dims: new(x.shape, x.dtype), {"mismatch": {"stride": 1}}),
        (aten.flip.default, [[0]], refuse, {"mismatch": {"too-strict": 1}}),
        (aten.equal.default, [torch.ones(3, 4)], None, {"exempt": {"the result is data": 1}}),
        # The exemption of this operator is for probes, and this call is valid.
        (aten.mse_loss_backward.default, [torch.ones(3, 4)] * 2 + [0], refuse, {"mismatch": {"too-strict": 1}}),
    ],
)
def test_every_driver_gives_the_same_verdict(tmp_path, op, rest, rule, expected):
    with planted(str(op), rule) if rule else contextlib.nullcontext():
        assert by_every_driver(op, (swapped(3, 4), *rest), tmp_path / "calls.jsonl") == [expected] * 4


def test_an_exemption_for_generated_calls_hides_nothing_in_a_program(tmp_path):
    def select(x, mask, out):
        return aten.masked_select.out(x, mask, out=out)

    args = torch.ones(3), torch.zeros(3, dtype=torch.bool), torch.empty(0)
    with planted("aten.masked_select.out", refuse):
        generated, *observed = by_every_driver(select, args, tmp_path / "calls.jsonl")
    assert generated == {"exempt": {"out stays empty": 1}}
    assert [list(each) for each in observed] == [["mismatch"]] * 3


def test_calls_that_a_program_makes_on_other_tensors_are_counted():
    dense, sparse = torch.eye(3), torch.eye(3).to_sparse()
    report = crosscheck(lambda x: (x.to_sparse(), sparse.neg()), (dense,), variants=False)
    assert report.verdicts["not run"] == {"a result is not a plain tensor": 1, "an argument is not a plain tensor": 1}
    assert "2 not run" in str(report)


def test_check_counts_and_shows_what_it_does_not_run(cli, tmp_path):
    _, output, _ = cli(
        "check", "fft.own.dims", "own.products", "--rounds", 4, "--jobs", 1, "--json", tmp_path / "out.json"
    )
    report = json.loads((tmp_path / "out.json").read_text())
    calls = report["verdicts"]["patched"]["calls"]
    assert {"unchecked FFT dims", "encoded sizes"} <= calls["not run"].keys()
    assert all(reason in output for reason in calls["not run"])
    judged = sum(sum(calls[status].values()) for status in ("match", "mismatch", "exempt"))
    assert judged == report["counts"]["patched"]["calls checked"]


def test_a_cpu_scalar_does_not_decide_the_device():
    scalar, other = TensorMeta(torch.float32, (), ()), TensorMeta(torch.float32, (2,), (1,), device="xpu:1")
    assert Call("aten.add.Tensor", (scalar, other), {}).device == "xpu"
    assert Call("aten.ones.default", ([2],), {"device": torch.device("mps")}).device == "mps"
    assert Call("aten.neg.default", (scalar,), {}).device == "cpu"
