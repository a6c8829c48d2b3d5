import pytest

from fakekernels.check.storage.baseline import load_baseline
from tests.support import python

SUITE = """\
import pytest, torch
from tests import custom_ops

def test_right():
    custom_ops.densifies(torch.ones(3, 4))

@pytest.mark.parametrize("repeat", range(2))
def test_wrong(repeat):
    custom_ops.densifies(torch.ones(3, 4).t())

@pytest.mark.fakekernels_known("planted::follows")
def test_known():
    custom_ops.follows(torch.ones(3, 4).t())
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *args, **variables):
        if source:
            (tmp_path / "test_user.py").write_text(source)
        plugins = "-p", "pytest_fakekernels", "-p", "xdist.plugin"
        done = python(
            "-m", "pytest", "-q", *plugins, *args, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables
        )
        return done.stdout + done.stderr

    return run


def test_it_is_inert_unless_asked_for(run_pytest):
    assert "1 passed" in run_pytest("import sys\ndef test(): assert not {'fakekernels', 'torch'} & set(sys.modules)")


def test_it_fails_each_test_with_a_finding(run_pytest):
    output = run_pytest(SUITE, "--fakekernels")
    assert "2 failed, 2 passed" in output
    assert "test_user.py:9" in output
    assert "always contiguous" in output


def test_a_baseline_written_under_xdist_covers_its_findings(run_pytest, tmp_path):
    options = "--fakekernels", "--fakekernels-baseline=known.jsonl"
    output = run_pytest(SUITE, *options, "--fakekernels-update", "-n", "2")
    assert "4 passed" in output
    assert "; 3 mismatch (stride: 3); 0 exempt; 0 not run" in output
    assert [each[:2] for each in load_baseline(tmp_path / "known.jsonl")] == [("planted.densifies.default", "stride")]
    assert "4 passed" in run_pytest(None, *options)
    (tmp_path / "known.jsonl").write_text('{"format":"fakekernels-baseline","version":1}\n{"op":')
    assert "known.jsonl:2: invalid JSON" in run_pytest(None, *options)


FIXTURES = """\
import pytest, torch
from tests import custom_ops

@pytest.fixture
def before():
    custom_ops.column_major(torch.ones(3, 4))

def test_in_a_fixture(before): pass
def test_in_a_variant(): custom_ops.densifies(torch.ones(3, 4))
def test_right(): custom_ops.right(torch.ones(3, 4))
def test_unchecked(): custom_ops.follows(torch.ones(3, device="meta"))
"""


def test_fixtures_and_variants_are_checked_and_an_unchecked_operator_is_named(run_pytest):
    output = run_pytest(FIXTURES, "--fakekernels", "--fakekernels-variants", "--fakekernels-namespace=planted")
    assert "2 failed, 2 passed" in output
    assert "not a pass. No call of planted.follows.default was checked" in output


def test_options_without_the_flag_and_a_bad_path_are_refused(run_pytest):
    assert "needs --fakekernels" in run_pytest(SUITE, "--fakekernels-baseline=known.jsonl")
    output = run_pytest(None, "--fakekernels", "--fakekernels-baseline=absent/known.jsonl", "--fakekernels-update")
    assert "cannot write" in output
    assert "passed" not in output


def test_inline_snapshots_fail_and_update(run_pytest, tmp_path):
    source = "import torch, fakekernels\ndef test():\n"
    source += '    fakekernels.testing.assert_strides_inline(torch.ones(2, 3).t(), """""")\n'
    assert "1 failed" in run_pytest(source)
    assert "1 passed" in run_pytest(None, EXPECTTEST_ACCEPT="1")
    assert '"""float32[3, 2]/[1, 3]"""' in (tmp_path / "test_user.py").read_text()


NO_TEST_FAILS = """\
import os, pytest, subprocess, sys, torch
from tests import custom_ops
def turned():
    return torch.ones(3, 4).t()

custom_ops.densifies(turned())

def test_skips():
    custom_ops.follows(turned())
    pytest.skip("the rest needs a GPU")

@pytest.mark.xfail
def test_expected_to_fail():
    custom_ops.widens(turned())
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_findings_that_can_fail_no_test_fail_the_run(tmp_path, workers):
    (tmp_path / "test_user.py").write_text(NO_TEST_FAILS)
    (tmp_path / "conftest.py").write_text("from tests.custom_ops import *\ncolumn_major(torch.ones(3, 4))")
    options = "-p", "pytest_fakekernels", "-p", "xdist.plugin", "--fakekernels", f"-n{workers}"
    done = python("-m", "pytest", "-q", *options, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    named = [name for name in ("densifies", "follows", "widens", "column_major") if f"\nplanted.{name}." in done.stdout]
    assert (done.returncode, len(named), " failed" in done.stdout) == (1, 4, False), done.stdout


REPLACING = """\
import pytest, torch
from tests.custom_ops import densifies
layout = {}
densifies.register_fake(lambda x: torch.empty_like(x, **layout))

@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.preserve_format])
def test_with_another_fake(memory_format):
    layout.update(memory_format=memory_format)
    densifies(torch.ones(3, 4).t())

def test_in_a_worker():
    list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: densifies(torch.ones(3, 4).t())))
"""


def test_a_changed_fake_a_worker_and_a_mistyped_namespace_are_noticed(run_pytest):
    output = run_pytest(REPLACING, "--fakekernels", "--fakekernels-namespace=planted", "--fakekernels-namespace=mien")
    assert "2 failed, 1 passed" in output
    assert "not a pass. No call of the namespace mien was checked" in output


def test_a_test_that_ends_the_process_is_no_pass(run_pytest):
    assert "not a pass. The process was ended" in run_pytest("import os\ndef test(): os._exit(0)", "--fakekernels")
