"""What is said where no dry run can be made. These run on any build of torch."""

import sys

import pytest
import torch

from fakekernels import dry_cuda
from fakekernels.dry_cuda import build, wheel
from fakekernels.errors import UsageError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="every message but one is for Linux")


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def message(*args):
        with pytest.raises(UsageError) as caught:
            dry_cuda.environment(*args)
        return str(caught.value)

    return message


@pytest.fixture
def any_wheel(monkeypatch):
    monkeypatch.setattr(build, "installed_wheel", lambda: wheel.Wheel("2.11.0", [], []))


@pytest.mark.parametrize("capability", ["90", "9", "sm_90", "8.5", "", "9.0/..", 9.0])
def test_an_unknown_capability(refusal, capability):
    assert "choose from 7.5, 8.0" in refusal(capability)


@pytest.mark.parametrize("hip, words", [(None, "built without CUDA"), ("7.0", "built for ROCm")])
def test_another_build_of_torch(refusal, monkeypatch, hip, words):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert words in refusal() and "pip install" in refusal()


def test_a_cuda_build_without_nvidias_packages(refusal, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(wheel, "_find", lambda pattern: [])
    assert "NVIDIA's package" in refusal() and "pip install" in refusal()


def test_another_system(refusal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        message = refusal()
    assert "needs Linux, and this is darwin" in message and "container" in message


def test_no_compiler(refusal, any_wheel, monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "neither c++ nor g++" in refusal() and "apt install g++" in refusal()


@pytest.mark.parametrize("compiler, words", [("absent++", "CXX=absent++ names none"), ("false", "with status 1")])
def test_a_bad_compiler(refusal, any_wheel, monkeypatch, tmp_path, compiler, words):
    monkeypatch.setenv("CXX", compiler)
    assert words in refusal()
    assert not list(tmp_path.rglob("lib"))


@pytest.mark.parametrize("name", ["a file", "a:colon"])
def test_an_unusable_cache(refusal, any_wheel, monkeypatch, tmp_path, name):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("CXX", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
    assert "XDG_CACHE_HOME" in refusal()


@pytest.mark.parametrize(
    "args, words",
    [
        ([], "needs a script"),
        (["absent.py"], "there is no script absent.py"),
        (["-m", "absent_module"], "there is no module absent_module"),
        (["--capability", "3.5", __file__], "there is no compute capability '3.5'"),
    ],
)
def test_the_command_refuses(cli, monkeypatch, args, words):
    monkeypatch.setattr(sys, "path", list(sys.path))
    status, _, error = cli("dry-cuda", *args)
    assert status == 2 and words in error and "no kernel runs" not in error


@pytest.mark.skipif(dry_cuda.is_active(), reason="this process runs dry")
def test_outside_a_dry_run_the_questions_have_plain_answers():
    with dry_cuda.plausible_answers():
        assert (dry_cuda.capability(), dry_cuda.computed_reads()) == (None, 0)
    with pytest.raises(ValueError, match="not -1"), dry_cuda.plausible_answers(-1):
        pass
