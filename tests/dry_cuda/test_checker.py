"""The checker with the dry run as its judge."""

import json
import re
import sys

import pytest

from fakekernels import evidence
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.recording import Reader
from fakekernels.evidence import tables
from tests.dry_cuda.support import ROOT, needs_cuda_wheel, run, variables

RECORDING = ROOT / "tests" / "recordings" / "dry-cuda.jsonl"
PROGRAM = """
import torch

@torch.library.custom_op("mine::double", mutates_args=(), device_types="cuda")
def double(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous() * 2

double.register_fake(torch.empty_like)
double(torch.ones(3, 4, device="cuda").t())
"""


def dry(command, *args):
    return run([sys.executable, "-m", "fakekernels", command, "--device", "dry-cuda", *args], variables())


@needs_cuda_wheel
@pytest.mark.slow
def test_check_finds_a_fault_of_stock_that_the_rules_lack():
    done = dry("check", "--capability", "8.0", "--compare", "--rounds", 2, "--jobs", 1, "--json", "-", "fft.own.dims")
    report = json.loads(done.stdout)
    assert "as compute capability 8.0: no kernel runs" in done.stderr
    assert (report["device"], report["judge"]) == ("cuda", "dry run")
    assert report["counts"]["stock"]["calls wrong"] > report["counts"]["patched"]["calls wrong"]
    assert [each for each in report["findings"] if "_fft_" in each["op"]] == []
    assert report["counts"]["patched"]["calls with the right values"] == 0


@needs_cuda_wheel
@pytest.mark.slow
def test_the_layers_of_real_models_get_cudas_layouts():
    layers = [f"nn.functional.{name}" for name in ("interpolate.bilinear", "batch_norm", "group_norm", "rms_norm")]
    done = dry("check", "--compare", "--rounds", 1, "--jobs", 1, "--json", "-", "own.cuda.*", *layers)
    report = json.loads(done.stdout)
    listed = {(each.op, kind) for each in fault_list.load() if is_open_on_cuda(each) for kind in each.kinds.split(",")}
    assert [each for each in report["findings"] if each["regression"]] == []
    assert {(each["op"], each["kind"]) for each in report["findings"] if each["kind"] != "too-lenient"} <= listed
    assert report["counts"]["stock"]["calls wrong"] > 2 * report["counts"]["patched"]["calls wrong"]


@needs_cuda_wheel
@pytest.mark.slow
def test_cudas_traces_hold_at_other_sizes():
    sources = "own.optimisers", "own.cuda.recurrent", "put", "ormqr", "nn.functional.multilabel_margin_loss"
    done = dry("check", "--dynamic", "--rounds", 1, "--jobs", 1, "--json", "-", *sources)
    report = json.loads(done.stdout)
    assert report["findings"] == []
    assert report["counts"]["patched"]["traces tried at other sizes"] > 500


def is_open_on_cuda(entry):
    return (entry.device, entry.status) == ("cuda", fault_list.OPEN)


@needs_cuda_wheel
def test_run_checks_a_programs_calls(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = dry("run", tmp_path / "program.py")
    assert (done.returncode, "mine.double.default: stride" in done.stderr) == (1, True), done.stderr


def test_cuda_has_a_list_of_its_own(cli):
    status, output, _ = cli("list", "--device", "cuda", "upsample_bilinear2d")
    assert status == 0
    assert re.search(r"aten.upsample_bilinear2d.default +cuda +\S*stride\S* +fixed", output)


@needs_cuda_wheel
def test_a_programs_recording_says_that_it_is_dry(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = dry("record", "-o", tmp_path / "dry.jsonl", "--script", tmp_path / "program.py")
    assert done.returncode == 1, done.stderr
    assert "mine.double.default: stride" in done.stderr
    assert Reader(tmp_path / "dry.jsonl").build.judge == evidence.DRY_RUN


def test_replaying_a_dry_recording_gives_no_evidence_of_a_gpu(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(tables, "FOLDER", tmp_path)
    status, output, _ = cli("replay", "--update-evidence", RECORDING)
    assert (status, "on a dry run of cuda" in output) == (0, True)
    (platform,) = evidence.platforms()
    assert {row.judge for row in evidence.load(platform)} == {evidence.DRY_RUN}


def test_a_capability_needs_the_dry_run(cli):
    status, _, errors = cli("check", "--capability", "8.0", "add")
    assert (status, "goes with --device dry-cuda" in errors) == (2, True)
