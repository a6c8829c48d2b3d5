import lzma
import multiprocessing
import resource

import pytest
import torch

from fakekernels import evidence
from fakekernels.check.storage.baseline import Baseline, known_of, load_baseline, save_baseline
from fakekernels.check.user.watch.calls import Watch
from fakekernels.errors import UsageError
from tests import custom_ops
from tests.support import ROOT, swapped

STORED = ROOT / "tests" / "stored"


def finding_of(op, *args):
    with Watch(namespaces=["planted"]) as watch:
        op(*args)
    return watch.tally.findings[0]


@pytest.mark.parametrize(("version", "excused"), [(1, [True, True, True, False]), (2, [True, True, False, False])])
def test_a_stored_baseline_means_what_it_meant(version, excused):
    calls = [(custom_ops.densifies, swapped(*sizes)) for sizes in ((2, 3), (9, 9), (2, 3, 4))]
    findings = [finding_of(*each) for each in (*calls, (custom_ops.follows, swapped(2, 3)))]
    assert list(map(Baseline(STORED / f"baseline-{version}.jsonl").excuses, findings)) == excused


@pytest.mark.parametrize("worse", [lambda x: x.new_empty(2), lambda x: x.new_empty(5, 1), lambda x: x.new_empty(0)])
def test_an_entry_does_not_excuse_another_fault_on_the_same_call(tmp_path, worse):
    op = custom_ops.define("worsens", torch.clone, lambda x: x.new_empty(x.shape[0] + 1))
    save_baseline(path := tmp_path / "known.jsonl", [known_of(finding_of(op, torch.ones(5)))])
    assert Baseline(path).excuses(finding_of(op, torch.ones(8)))
    op.register_fake(worse)
    assert not Baseline(path).excuses(finding_of(op, torch.ones(5)))


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: b"\xef\xbb\xbf\r\n" + text.replace(b"\n", b"\r\n")])
def test_an_update_keeps_the_old_lines_and_raises_the_version(tmp_path, saved):
    (path := tmp_path / "known.jsonl").write_bytes(old := saved((STORED / "baseline-1.jsonl").read_bytes()))
    new = known_of(finding_of(custom_ops.follows, swapped(2, 3)))
    save_baseline(path, [new, known_of(finding_of(custom_ops.densifies, swapped(2, 3)))])
    assert path.read_bytes().startswith(old.replace(b'"version":1', b'"version":2'))
    assert load_baseline(path) == {("planted.densifies.default", "stride"), new}


def test_writers_at_the_same_moment_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence.tables, "FOLDER", tmp_path)
    fork, platform = multiprocessing.get_context("fork"), evidence.Platform("cpu", (2, 13), "mkl", "lapack")
    barrier = fork.Barrier(2)

    def write(name):
        for op in (f"mine.{name}{at}.default" for at in range(15)):
            barrier.wait()
            save_baseline(tmp_path / "known.jsonl", [(op, "stride")])
            barrier.wait()
            evidence.renew(platform, [evidence.Row(op, evidence.REAL, 1, 0, 0, 0)])

    writers = [fork.Process(target=write, args=(name,)) for name in "ab"]
    for step in (fork.Process.start, fork.Process.join):
        list(map(step, writers))
    assert (len(load_baseline(tmp_path / "known.jsonl")), len(evidence.tables.load(platform))) == (30, 30)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_failed_write_keeps_the_file_and_leaves_no_other(tmp_path):
    save_baseline(path := tmp_path / "known.jsonl", [("mine.a.default", "stride")])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(UsageError, match=r"cannot write .*known\.jsonl: File too large"):
            save_baseline(path, [(f"mine.op{at}.default", "size") for at in range(900)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (load_baseline(path), list(tmp_path.iterdir())) == ({("mine.a.default", "stride")}, [path])


def test_xz_is_read_whatever_the_name_and_damage_is_named(tmp_path):
    (path := tmp_path / "known").write_bytes(packed := lzma.compress((STORED / "baseline-2.jsonl").read_bytes()))
    assert load_baseline(path) == load_baseline(STORED / "baseline-2.jsonl")
    with pytest.raises(UsageError, match="is compressed; unpack it"):
        save_baseline(path, [])
    for data, words in ((packed[:-20], "xz compression is damaged or cut off"), (b"\x1f\x8b\x08", "not with xz")):
        path.write_bytes(data)
        with pytest.raises(UsageError, match=words):
            load_baseline(path)
