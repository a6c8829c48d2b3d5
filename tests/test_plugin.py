import pytest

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
    assert "layouts.contiguous(x)" in output


def test_a_baseline_written_under_xdist_covers_its_findings(run_pytest, tmp_path):
    options = "--fakekernels", "--fakekernels-baseline=known.jsonl"
    output = run_pytest(SUITE, *options, "--fakekernels-update", "-n", "2")
    assert "4 passed" in output
    assert "; 3 mismatch (stride: 3); 0 exempt; 0 not run" in output
    assert (tmp_path / "known.jsonl").read_text().splitlines()[1:] == [
        '{"op":"planted.densifies.default","kind":"stride"}'
    ]
    assert "4 passed" in run_pytest(None, *options)
    (tmp_path / "known.jsonl").write_text('{"format":"fakekernels-baseline","version":1}\n{"op":')
    assert "known.jsonl:2: invalid JSON" in run_pytest(None, *options)


def test_inline_snapshots_fail_and_update(run_pytest, tmp_path):
    source = "import torch, fakekernels\ndef test():\n"
    source += '    fakekernels.testing.assert_strides_inline(torch.ones(2, 3).t(), """""")\n'
    assert "1 failed" in run_pytest(source)
    assert "1 passed" in run_pytest(None, EXPECTTEST_ACCEPT="1")
    assert '"""float32[3, 2]/[1, 3]"""' in (tmp_path / "test_user.py").read_text()
