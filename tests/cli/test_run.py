import tracemalloc

import pytest
import torch

from fakekernels.check.user.watch.calls import Watch
from tests import custom_ops
from tests.support import python, swapped

TRAINING = """\
import sys, torch
norm, linear = torch.nn.BatchNorm1d(4), torch.nn.Linear(5, 4)
optimiser = torch.optim.Adam([*norm.parameters(), *linear.parameters()])
for step in range(int(sys.argv[1])):
    hidden = linear(torch.fft.rfft(torch.randn(2, 3, 8)).real)
    loss = norm(hidden.permute(1, 2, 0)).square().mean()
    loss.backward()
    optimiser.step()
print("trained with", sys.argv[1:])
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    return tmp_path


def test_stock_fakes_fail_the_transposed_batch_norm_at_its_line(folder):
    done = python("-m", "fakekernels", "run", "--stock", "train.py", "3", "--stock", cwd=folder)
    assert (done.returncode, done.stdout) == (1, "trained with ['3', '--stock']\n")
    finding = done.stderr[done.stderr.index("aten.native_batch_norm.default: stride") :]
    assert "train.py:6  loss = norm(" in finding.splitlines()[1]
    assert "aten._fft_r2c.default" in done.stderr.splitlines()[-1]


def test_a_module_records_clean_with_the_rules_on(cli, folder):
    done = python("-m", "fakekernels", "record", "-o", "calls.jsonl", "-m", "train", "2", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "trained with ['2']\n")
    assert [cli("replay", *flags, folder / "calls.jsonl")[0] for flags in ([], ["--stock"])] == [0, 1]


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [("import sys; sys.exit(7)", 7, "No finding"), ("def f(): 1 / 0\nf()", 1, "line 1, in f\n    def f(): 1 / 0")],
)
def test_the_scripts_own_failure_comes_through(cli, tmp_path, monkeypatch, source, status, message):
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "script.py").write_text(source)
    (tmp_path / "old.jsonl").write_text("old")
    result = cli("run", tmp_path / "script.py")
    assert result[0] == status
    assert message in result[2]
    assert "runpy" not in result[2]
    assert cli("record", "-o", tmp_path / "old.jsonl", "--script", tmp_path / "script.py")[0] == status
    assert (tmp_path / "old.jsonl").read_text() == "old"


def test_a_long_loop_checks_nothing_twice_and_keeps_nothing():
    data = swapped(400, 3, 4)

    def loop(steps):
        for step in steps:
            custom_ops.densifies(data[1:3] * (0.5 + step)).add_(step / 7)

    with Watch() as watch:
        loop(range(1, 20))
        checked = watch.tally.calls.total()
        tracemalloc.start()
        loop(range(20, 600))
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert watch.tally.calls.total() == checked == 4
    assert kept < 200_000


def test_watching_changes_no_result():
    def compute():
        torch.manual_seed(1)
        z = torch.randn(4, 4, dtype=torch.complex64)
        with torch.inference_mode():
            inferred = torch.nn.functional.linear(z, z.conj())
        return torch.linalg.solve(z, z.mH, left=False).resolve_conj(), inferred, torch.rand(3)

    with Watch() as watch:
        watched = compute()
    torch.testing.assert_close(watched, compute(), rtol=0, atol=0)
    assert watch.tally.findings == []
