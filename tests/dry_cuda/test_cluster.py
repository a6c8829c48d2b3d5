"""Several devices, one rank of many, and memory figures."""

import json
import pickle
import sys
from xml.etree import ElementTree

import pytest

from fakekernels import dry_cuda
from tests.dry_cuda.support import COMMAND, HERE, needs_cuda_wheel, run, variables

GIB = 2**30


def passes(tests, flags, *selection, **changes):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", *selection]
    done = run([*COMMAND, *flags.split(), "-m", "pytest", *options, HERE / tests], variables(**changes))
    assert done.returncode == 0, done.stdout + done.stderr


@needs_cuda_wheel
@pytest.mark.parametrize("settings", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_the_allocator(settings):
    passes("inside_memory.py", "--gpus 2 --memory 16GiB", PYTORCH_ALLOC_CONF=settings)


@needs_cuda_wheel
@pytest.mark.parametrize(("flags", "selection"), [("--rank 0", "not compiled"), ("--rank 6 --patch", "test")])
def test_one_rank_of_many(flags, selection):
    passes("inside_cluster.py", f"--world-size 16 --gpus 4 {flags}", "-k", selection)


@needs_cuda_wheel
@pytest.mark.parametrize(("capability", "blocks", "shared"), [("7.5", 16, 64), ("8.9", 24, 100), ("9.0", 32, 228)])
def test_a_multiprocessor_is_as_nvidia_documents_it(capability, blocks, shared, capfd):
    program = """if True:
        import ctypes
        for attribute in (106, 81):
            ctypes.CDLL(None).cudaDeviceGetAttribute(ctypes.byref(value := ctypes.c_int()), attribute, 0)
            print(value.value)
    """
    assert dry_cuda.launch(["-c", program], capability) == 0
    assert capfd.readouterr().out.split() == [str(blocks), str(shared * 1024)]


PROGRAM = """import sys, torch
def take(gib, device):
    return torch.empty(int(gib * 2**30), dtype=torch.uint8, device=device)
kept = torch.empty(2**28, device="cuda")
take(3, "cuda")
take(9, "cuda:1")
try:
    take(11, "cuda:2")
except torch.OutOfMemoryError:
    torch.cuda.reset_peak_memory_stats(0)
sys.exit(int(sys.argv[1]))
"""


@needs_cuda_wheel
@pytest.mark.parametrize(
    ("status", "verdicts"),
    [(0, ["fits", "too close to call", "out of memory"]), (3, ["unknown", "unknown", "out of memory"])],
)
def test_the_memory_report(status, verdicts, tmp_path):
    (script := tmp_path / "a <b>.py").write_text(PROGRAM)
    files = ["--memory-json", "m.json", "--memory-plot", "m.svg", "--memory-snapshot", "m.pickle"]
    done = run([*COMMAND, "--gpus", 4, "--memory", "10GiB", *files, script, status], variables(), cwd=tmp_path)
    assert done.returncode == status, done.stderr
    assert f"cuda:0: peak 4.00 GiB allocated, 4.00 GiB reserved: {verdicts[0]}" in done.stderr
    assert "the CUDA context, NCCL's buffers, cuDNN's" in done.stderr
    report = json.loads((tmp_path / "m.json").read_text())
    assert [each["verdict"] for each in report["devices"]] == verdicts
    lines = [(each["line"], each["bytes"]) for each in report["devices"][0]["lines"]]
    assert lines == [(f"{script}:3 in take", 3 * GIB), (f"{script}:4 in <module>", GIB)]
    stored = json.loads((HERE.parent / "stored" / "memory-1.json").read_text())
    assert report.keys() >= stored.keys() and report["devices"][0].keys() >= stored["devices"][0].keys()
    assert len(ElementTree.parse(tmp_path / "m.svg").findall(".//{*}polygon")) == 2 * len(verdicts)
    assert pickle.loads((tmp_path / "m.pickle").read_bytes())["device_traces"][1][-1]["size"] == 9 * GIB


@needs_cuda_wheel
def test_run_holds_collectives_against_nccls_host_code(tmp_path):
    (script := tmp_path / "sharded.py").write_text(
        "import torch, torch.distributed as dist, torch.distributed._functional_collectives as functional\n"
        "dist.init_process_group('nccl')\n"
        "x = torch.ones(4, 6, device='cuda:1').t()\n"
        "print(functional.all_gather_tensor(x.contiguous(), 0, dist.group.WORLD).shape[0], dist.get_backend())\n"
        "torch.ops._c10d_functional.broadcast(x, 0, '0')"
    )
    flags = ["--device", "dry-cuda", "--world-size", 4, "--rank", 1, "--stock"]
    done = run([sys.executable, "-m", "fakekernels", "run", *flags, script], variables())
    assert (done.returncode, done.stdout) == (1, "24 nccl\n"), done.stderr
    assert "(stride) in _c10d_functional.broadcast.default" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpus 0", "number of GPUs must be a whole number from 1 to 16, not 0"),
        ("--gpus two", "invalid int value"),
        ("--memory 80", "'80' is no size of memory"),
        ("--memory 80Gbit", "is no size of memory"),
        ("--memory 1MiB", "from 64 MiB to 4 TiB"),
        ("--world-size 0", "world size must be"),
        ("--world-size 8 --rank 8", "from 0 to 7, not 8"),
        ("--world-size 8 --rank -1", "from 0 to 7, not -1"),
        ("--rank 1", "a rank needs a world size"),
        ("--memory-json train.py", "needs a file that ends in .json"),
        ("--memory-plot no/such.svg", "cannot write no/such.svg"),
        ("--world-size 2 -m torch.distributed.run", "takes torchrun's place"),
    ],
)
def test_bad_options(flags, cause, cli):
    status, _, error = cli("dry-cuda", *flags.split(), __file__)
    assert status == 2 and cause in error


def test_the_options_need_a_dry_run(cli):
    assert "--world-size goes with --device dry-cuda" in cli("check", "--world-size", 2, "abs")[2]
