import json

import pytest
import torch

import fakekernels
from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.sweep.coverage import Fallback, Status
from fakekernels.cli.coverage import as_markdown
from fakekernels.rules.results import contiguous_like
from tests.support import planted


def test_the_main_job_shows_stock_beside_patched(cli, tmp_path):
    status, output, _ = cli("check", "--compare", "fft.*", "linalg.svd", "--rounds", 3, "--json", tmp_path / "out.json")
    counts = json.loads((tmp_path / "out.json").read_text())["counts"]
    assert status == 0
    assert counts["stock"]["calls wrong"] > counts["patched"]["calls wrong"] == 0
    assert counts["stock"]["calls checked"] == counts["patched"]["calls checked"] > 1000
    assert output.split("\n")[2].split() == ["stock", "patched"]


def test_findings_exit_1_and_their_repros_run(cli):
    status, output, _ = cli("check", "--stock", "nn.functional.logsigmoid", "--json", "-")
    finding = next(each for each in json.loads(output)["findings"] if each["kind"] == "stride")
    assert status == 1
    assert "import fakekernels" not in finding["repro"]
    with fakekernels.disabled(), pytest.raises(AssertionError, match="real"):
        exec(finding["repro"], {})


def test_a_seed_decides_the_run(cli):
    runs = [
        cli("check", "--stock", "flip", "--seed", seed, "--jobs", jobs)[1] for seed, jobs in ((1, 1), (1, 2), (2, 2))
    ]
    assert runs[0] == runs[1] != runs[2].replace("seed 2", "seed 1")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["check", "linalg.sdv"], "matches no OpInfo and no aten overload. Near names: linalg.svd"),
        (["check", "flip", "--device", "cuda:99"], "device 'cuda:99' is not present"),
        (["check", "--dtype", "flaot32"], "Near names: float32"),
        (["check", "linalg.svd", "--dtype", "bool"], "no sample makes a bool call"),
        (["check", "flip", "--json", "/no/such/folder/out.json"], "cannot write"),
        (["check", "--compare", "--stock"], "leave out --stock"),
        (["check", "flip", "--update-evidence", "--stock"], "needs our rules"),
        (["check", "flip", "--update-evidence", "--compile"], "leave out --compile"),
        (["replay", "any.jsonl", "--update-evidence", "--stock"], "needs our rules"),
        (["list", "--rules", "geqfr"], "matches no rule"),
        (["coverage", "--fail-under", "101"], "percentage"),
        (["coverage", "geqfr"], "Near names: aten.geqrf"),
        (["list", "--dynamic"], "--dynamic goes with --update"),
        (["list", "geqfr"], "matches no aten overload"),
        (["replay", "absent.jsonl"], "cannot read absent.jsonl"),
        (["run", "absent.py"], "there is no script absent.py"),
        (["run", "-m", "absent"], "there is no module absent"),
        (["run"], "needs a script"),
        ([], "required"),
    ],
)
def test_bad_usage_exits_2_and_says_why(cli, args, message):
    status, _, errors = cli(*args)
    assert status == 2
    assert message in errors


@pytest.mark.slow
def test_compile_finds_a_decomposition_with_its_own_layout(cli):
    args = "check", "--compile", "nn.functional.channel_shuffle", "--json", "-"
    assert cli(*args)[0] == 0
    status, output, _ = cli(*args, "--stock")
    (finding,) = (each for each in json.loads(output)["findings"] if each["op"] == "aten.channel_shuffle.default")
    assert (status, finding["kind"]) == (1, "stride")
    with fakekernels.disabled(), pytest.raises(AssertionError, match="compiled"):
        exec(finding["repro"], {})


@pytest.mark.slow
def test_coverage_takes_each_status_from_a_run(cli):
    names = "geqrf.default", "nonzero.default", "igamma.default", "_to_sparse.default", "_cudnn_rnn.default"
    with planted("aten.igamma.default", lambda on, x, other: contiguous_like(x)):
        fakekernels.enable(skip="_to_sparse")  # Stock has no fake for it.
        status, output, errors = cli("coverage", *names, "--json", "--fail-under", 100)
    statuses = {row["op"].removeprefix("aten."): row["status"] for row in json.loads(output)["fallbacks"]}
    assert [statuses[name] for name in names] == [
        "verified with our rule",
        "verified stock",
        "wrong",
        "no fake",
        "needs a GPU",
    ]
    assert status == 1
    assert "50.0% is under 100%" in errors


def test_the_fallbacks_are_the_installed_inductors(monkeypatch):
    from torch._inductor import lowering

    monkeypatch.setattr(lowering, "fallbacks", {torch.ops.aten.relu.default})
    assert {op for op in inductor_fallbacks.__wrapped__() if op.startswith("aten.")} == {"aten.relu.default"}


def test_markdown_keeps_names_plain():
    text = as_markdown([Fallback("a._b_|<i>", Status.WRONG, 3, "[x](y)\n#")], "verdict")
    assert text.splitlines()[-1] == r"| a.\_b\_\|\<i\> | wrong | 3 | \[x\](y) \# |"


def test_list_shows_the_installed_torchs_entries(cli):
    status, output, _ = cli("list", "channel_shuffle")
    assert status == 0
    assert any(
        line.split()[:2] == ["aten.channel_shuffle.default", "cpu"] and "fixed" in line for line in output.splitlines()
    )
