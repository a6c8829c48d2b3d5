"""Nothing passes that was not checked, nothing right is blamed, and no file or report is lost."""

import concurrent.futures
import json
import os
import signal
import time

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from fakekernels import crosscheck, layouts
from fakekernels.check.recordings import replay
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.baseline import load_baseline, save_baseline
from fakekernels.check.storage.recording import Build, header_of
from fakekernels.check.user import consequences, report
from fakekernels.check.user.watch import calls as watch
from fakekernels.rules.results import Defer
from tests import custom_ops as ops
from tests.support import planted, python, swapped

_own = torch.Generator().manual_seed(0)
noisy = ops.define("noisy", lambda x: torch.rand(x.shape, generator=_own, dtype=x.dtype), layouts.contiguous)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make", [lambda: torch.empty(3, 4, device="meta"), lambda: torch.ones(3).as_subclass(Subclass)]
)
def test_an_operator_that_was_never_checked_is_no_pass(make):
    result = crosscheck(lambda x: (torch.ones(2) + 1, ops.right(x)), (make(),))
    assert (result.ok, result.findings) == (False, [])
    assert "No call of planted.right.default was checked" in str(result)


def test_a_function_without_calls_is_no_pass():
    assert crosscheck(lambda: 1, ()).unchecked == ["No call was checked"]


def in_cond(x):
    return torch.cond(x.sum() > -99, lambda y: ops.column_major(y).sum(), lambda y: y.sum(), (x,))


def in_loop(x):
    return torch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y + ops.column_major(y)), (torch.tensor(0), x))


def in_thread(x):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool.submit(ops.column_major, x).result()


def in_fullgraph(x):
    return torch.compile(ops.column_major, fullgraph=True)(x)


@pytest.mark.parametrize("function", [in_cond, in_loop, in_thread, in_fullgraph])
def test_calls_are_seen_wherever_they_are_made(function, monkeypatch):
    monkeypatch.setattr(report, "suggest", lambda *_: None)
    (finding,) = crosscheck(function, (torch.randn(3, 4),), variants=False).findings
    assert (finding.op, finding.kind) == ("planted.column_major.default", "stride")


def test_watching_leaves_the_gradients_of_what_a_branch_captures():
    weight = torch.ones(3, requires_grad=True)
    result = crosscheck(
        lambda x: torch.cond(x.sum() > 0, lambda y: y * weight, lambda y: y + weight, (x,)), (torch.ones(3),)
    )
    assert result.ok, str(result)


def test_flex_attention_raises_no_alarm():
    result = crosscheck(lambda q: flex_attention(q, q, q) + 1, (torch.randn(1, 2, 4, 8),), variants=False)
    assert result.ok, str(result)


@pytest.mark.slow
@pytest.mark.parametrize("source", [noisy, torch.rand_like, lambda x: torch.empty_like(x).fill_(2)])
def test_values_are_compared_beside_noise(source):
    def check(shift):
        return crosscheck(
            lambda x: source(x) + x + shift * torch.compiler.is_compiling(),
            (torch.ones(3),),
            variants=False,
            compile=True,
        )

    assert check(0).ok
    assert not check(1).ok


@pytest.mark.slow
def test_values_that_cannot_be_compared_are_no_pass():
    result = crosscheck(lambda x: torch.empty_like(x) + x, (torch.ones(3),), variants=False, compile=True)
    assert (result.ok, result.findings) == (False, [])
    assert "values not compared" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("op", [ops.column_major, ops.define("never_faked", torch.sin, None)])
def test_a_crash_is_promised_only_where_it_comes(op):
    (finding,) = crosscheck(op, (x := torch.randn(3, 4),), variants=False).findings
    assert finding.consequence == consequences.CRASH
    with pytest.raises(Exception, match=r"stride|fake impl"):
        torch.compile(lambda x: op(x) + 1)(x)


def test_an_open_fault_of_torchs_comes_with_its_reason(monkeypatch):
    entry = fault_list.Entry("aten.mkldnn_rnn_layer.default", "cpu", "2.13", "size", "open", "The workspace is empty.")
    monkeypatch.setattr(fault_list, "open_entries", lambda: [entry])
    with planted(entry.op, lambda *args: Defer("stock's is wrong")):
        result = crosscheck(torch.nn.LSTM(4, 6), (torch.randn(5, 2, 4),), variants=False, backward=False)
    assert "listed as open. The workspace is empty." in str(result)


def test_a_hang_is_reported_and_the_caller_lives(monkeypatch):
    monkeypatch.setattr("fakekernels.check.user.crosscheck.PATIENCE", 1.0)
    op = ops.define("hangs", lambda x: time.sleep(600) if 0 in x.shape else x + 1, torch.empty_like)
    assert "The real kernel hung" in str(crosscheck(op, (torch.ones(3),)))


def test_an_error_of_ours_is_neither_the_kernels_nor_raised_in_the_program(monkeypatch):
    monkeypatch.setattr(watch, "verdict_on", lambda *args, **kwargs: 1 / 0)
    result = crosscheck(ops.right, (torch.ones(3),), variants=False)
    assert not result.ok
    assert "itself failed with ZeroDivisionError" in str(result)
    monkeypatch.undo()
    monkeypatch.setattr(report, "suggest", lambda *_: 1 / 0)
    (finding,) = crosscheck(ops.densifies, (swapped(3, 4),), variants=False).findings
    assert "fakekernels itself failed" in finding.layout


def test_sigchld_may_be_ignored():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert crosscheck(ops.densifies, (torch.ones(3, 4),)).findings[0].suggestion
    finally:
        signal.signal(signal.SIGCHLD, before)


UNRULY = """\
import os, sys, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 120
    def __getitem__(self, i): return torch.ones(i + 1).sin().sum()
for batch in torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers=2): batch.cos()
if not os.fork(): sys.exit(0)
os.wait()
sys.stdout.close(); sys.stderr.close(); os.chdir("/")
"""


def test_a_program_that_forks_and_closes_its_streams_is_recorded_once(cli, tmp_path):
    (tmp_path / "unruly.py").write_text(UNRULY)
    done = python("-m", "fakekernels", "record", "-o", "calls.jsonl", "--script", "unruly.py", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("No finding")) == (0, 1)
    assert cli("replay", tmp_path / "calls.jsonl")[0] == 0


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("import torch; torch.ones(1)", "script.py", "the program itself"),
        ("pass", "old", "no call to record"),
        ("import torch; torch.ones(1); print('went on')", "old", "cannot write"),
    ],
)
def test_record_keeps_the_old_file(cli, tmp_path, monkeypatch, source, output, message):
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    for name in ("script.py", "old"):
        (tmp_path / name).write_text(source)
    status, _, error = cli("record", "-o", tmp_path / output, "--script", tmp_path / "script.py")
    assert (status, message in error, (tmp_path / output).read_text()) == (2, True, source)


def recording(path, *records, sort_keys=False):
    lines = (json.dumps(each, sort_keys=sort_keys) + "\n" for each in (*records, {"end": True}))
    path.write_text(header_of(Build.current("cpu")) + "".join(lines))
    return path


def tensor(size, storage=0, dtype="float32"):
    return {"tensor": [dtype, [size], [1]], "storage": storage}


def test_diff_ignores_the_order_of_keys(cli, tmp_path):
    outs = {"values": tensor(0, 1), "indices": tensor(0, 2, "int64")}
    results = [tensor(2, 1), tensor(2, 2, "int64")]
    record = {
        "op": "aten.sort.values",
        "args": [tensor(2)],
        "kwargs": outs,
        "outputs": results,
        "after": [tensor(2), *results],
    }
    status, output, _ = cli(
        "diff", recording(tmp_path / "a", record), recording(tmp_path / "b", record, sort_keys=True)
    )
    assert (status, "among 1 calls in both" in output) == (0, True)


def test_one_line_cannot_stall_a_replay(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE", 1.0)
    stalls = ops.define("stalls", torch.sin, lambda x: time.sleep(600))
    records = [
        {"op": op, "args": [tensor(2)], "outputs": [tensor(2, 1)]}
        for op in (str(stalls._opoverload), "aten.sin.default")
    ]
    status, output, _ = cli("replay", recording(tmp_path / "a", *records))
    assert (status, "hung for over 1 s" in output, "same result" in output) == (1, True, True)


def test_updating_a_baseline_keeps_what_people_added(tmp_path):
    text = b'\xef\xbb\xbf{"format":"fakekernels-baseline","version":1,"owner":"x"}\r\n\r\n'
    text += b'{"kind":"size","op":"b.b.b","why":"y"}'
    (path := tmp_path / "known").write_bytes(text)
    save_baseline(path, {("a.a.a", "dtype"), ("b.b.b", "size")})
    assert path.read_bytes() == text + b'\r\n{"op":"a.a.a","kind":"dtype"}\r\n'
    assert len(load_baseline(path)) == 2
