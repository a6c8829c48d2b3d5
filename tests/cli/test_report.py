"""What `report` writes is run here as its reader would run it: in a new Python, with no patch."""

import pytest
import torch

from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Difference, Kind
from fakekernels.check.runners.capture import Capture
from fakekernels.check.upstream.scripts import regression_test
from tests.support import python

pytestmark = pytest.mark.slow
LIBRARY = "--import", "tests.custom_ops"


def files_of(folder):
    files = {each.name: each.read_text() for each in folder.iterdir()}
    assert not any("import fakekernels" in text or "from fakekernels" in text for text in files.values())
    return files


@pytest.mark.sweep
def test_a_fake_of_aten(cli, tmp_path):
    status, output, _ = cli("report", "aten.log_sigmoid_forward.default", "-o", tmp_path)
    assert status == 0 and "fails on stock, and passes patched. It passes with the correction" in output
    files = files_of(tmp_path / "log_sigmoid_forward")
    test = files["test_log_sigmoid_forward.py"]
    assert all(each in files["issue.md"] for each in ("decompositions.py:", "torch 2.", test, files["program.py"]))
    assert "eager runs" in (shown := python("-c", files["program.py"])).stdout and shown.returncode == 1
    assert "FAILED (failures=1)" in python("-c", test, CI="").stderr
    (tmp_path / "corrected.py").write_text(f"{files['correction.py']}\n{test}")
    assert python(tmp_path / "corrected.py", CI="").stderr.endswith("OK\n")


@pytest.mark.sweep
def test_a_librarys_fakes_and_a_workaround(cli, tmp_path):
    (tmp_path / "planted_densifies").mkdir()
    (tmp_path / "planted_densifies" / "issue.md").write_text("edited")
    names = "planted::densifies", "planted::right", "quantized_dtype"
    status, output, _ = cli("report", *LIBRARY, *names, "-o", tmp_path)
    assert status == 0 and "planted.right.default: nothing to report" in output
    assert files_of(tmp_path / "planted_densifies") == {"issue.md": "edited"}
    files = files_of(tmp_path / "planted_densifies-2")
    assert "custom_ops.py:" in files["issue.md"] and "register_fake" in files["correction.py"]
    assert "expected size" in files["issue.md"]
    assert set(files_of(tmp_path / "quantized_dtype")) == {"issue.md", "program.py", "test_quantized_dtype.py"}


def test_a_fault_that_needs_a_cached_answer_from_before_a_switch():
    x = torch.ones(2, 4, 5, 6, 4).contiguous(memory_format=torch.channels_last_3d)
    weight = torch.ones(4, 2, 2, 2, 2)
    with Capture("test", lambda op: op == "aten.convolution.default") as capture:
        torch.convolution(x, weight, None, [1] * 3, [1] * 3, [1] * 3, True, [0] * 3, 2)
    (case,) = capture.cases.values()
    difference = Difference(Kind.STRIDE, "output 0", "", "")
    test = regression_test(Finding(case._replace(onednn=False), difference, dynamic=False, patched=False), ())
    assert "FAILED (failures=1)" in python("-c", test, CI="").stderr
    assert python("-c", f"import fakekernels\n{test}", CI="").stderr.endswith("OK\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [("log_sigmoid_forwad", "log_sigmoid_forward"), ("aten.matmul.default", "written in terms of other operators")],
)
def test_a_bad_name(cli, name, message):
    status, _, errors = cli("report", name)
    assert status == 2 and message in errors


def test_an_output_that_is_a_file_is_kept(cli, tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    status, _, errors = cli("report", "aten.sort.stable", "-o", path)
    assert (status, path.read_text()) == (2, "mine") and "takes a folder" in errors
