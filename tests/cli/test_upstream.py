"""PyTorch's lists of exemptions."""

import re

import pytest

from fakekernels.check.upstream.lists import COMPARISONS, all_lists
from fakekernels.rules.results import Spec
from tests.support import planted

TEST_OPS = """\
raise SystemExit("this file must not run")
skipped = {"roll", "sgn"}
fake_backward_xfails = {skip(s) for s in skipped} | {xfail("linalg.pinv", "singular"), xfail("svd", "")}
"""


def checkout(folder, **files):
    (folder / "test").mkdir()
    for name, text in files.items():
        (folder / "test" / f"{name}.py").write_text(text)
    return folder


def verdicts(output):
    return dict(re.findall(r"^\w+ +(\S+) +(stale|can leave|must stay|not judged) +the CPU", output, re.MULTILINE))


def test_every_list_has_a_source():
    lists = {each.name: each for each in all_lists()}
    assert set(lists) == set(COMPARISONS)
    assert "fft.hfftn" in lists["fake_tensor_stride_failing_ops"].entries
    assert "fft_hfftn" in lists["maybe_skip_size_asserts"].entries


def test_a_checkout_is_read_and_not_run(tmp_path):
    lists = {each.name: each.entries for each in all_lists(checkout(tmp_path, test_ops=TEST_OPS))}
    assert lists["fake_backward_xfails"] == ["roll", "sgn", "linalg.pinv.singular", "svd"]
    assert lists["fake_tensor_stride_failing_ops"] is None and lists["CHECK_STRIDES_SKIPS"] is None


def test_bad_input(cli, tmp_path):
    for arguments, message in [
        (("--from", tmp_path / "none"), "is no checkout of PyTorch"),
        (("--from", checkout(tmp_path, test_ops="x = (")), "cannot read"),
        (("fft.hffft",), "matches no list and no entry"),
    ]:
        status, _, errors = cli("list", "--upstream", *arguments)
        assert status == 2 and message in errors


@pytest.mark.slow
@pytest.mark.sweep
def test_each_verdict(cli, tmp_path):
    names = "aten.lerp.Scalar", "aten.copysign.Tensor", "aten.xlogy.Tensor", "aten.gone.default"
    checkout(tmp_path, test_meta=f"CHECK_STRIDES_SKIPS = {{{', '.join(names)}}}")
    with planted("aten.xlogy.Tensor", lambda target, x, y: Spec((3,), (1,), x.dtype)):
        status, output, _ = cli("list", "--upstream", "--from", tmp_path, "CHECK_STRIDES_SKIPS")
    assert verdicts(output) == dict(zip(names, ("stale", "can leave", "must stay", "not judged"), strict=True))
    assert status == 2
