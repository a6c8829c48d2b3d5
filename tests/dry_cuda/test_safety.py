"""A dry run's values mean nothing. It keeps them from the user's files, and says where a program uses one."""

import sys

import pytest

from fakekernels import dry_cuda
from tests.dry_cuda.support import COMMAND, needs_cuda_wheel, run, variables

pytestmark = needs_cuda_wheel
TRAINING = """\
import os, torch
for x in torch.utils.data.DataLoader(torch.ones(4, 4), batch_size=2, pin_memory=True, num_workers=1):
    weight = x.cuda(non_blocking=True).sin()
torch.save(weight, "best.pt")
os.remove("epoch1.pt")
torch.save(torch.load("best.pt"), "out/copy.pt")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    for name in ("best.pt", "epoch1.pt"):
        (tmp_path / name).write_text("real")
    return tmp_path


def is_intact(folder):
    return [(folder / name).read_text() for name in ("best.pt", "epoch1.pt")] == ["real", "real"]


@pytest.mark.parametrize(
    "words",
    [["dry-cuda"], ["run", "--device=dry-cuda"], ["record", "--device=dry-cuda", "-o", "calls.jsonl"]],
    ids=lambda words: words[0],
)
def test_checkpoints_stay_and_outputs_are_written(folder, words):
    program = ["--script"] * ("record" in words) + ["train.py"]
    done = run([*COMMAND[:-1], *words, "--write", "out", *program], variables(), cwd=folder)
    assert (done.returncode, is_intact(folder), "wrote 1 file, set aside" in done.stderr) == (0, True, True), (
        done.stderr
    )
    assert (folder / "out" / "copy.pt").exists()
    assert "record" not in words or '"judge":"dry run"' in (folder / "calls.jsonl").read_text()


@pytest.mark.parametrize("unprotected", [False, True])
def test_launch_protects_unless_told_not_to(folder, unprotected):
    status = dry_cuda.launch(["-c", f"import os; os.remove({str(folder / 'best.pt')!r})"], unprotected=unprotected)
    assert (status, (folder / "best.pt").exists()) == (0, not unprotected)


def test_a_python_in_the_dry_environment_is_protected(folder):
    done = run([sys.executable, "-c", "import os; os.remove('best.pt')"], dry_cuda.environment(), cwd=folder)
    assert (done.returncode, is_intact(folder)) == (0, True)


LOOPS = """\
import sys, torch
def is_done(x):
    return bool(x.max() >= 3)
step = 0
while step < 300:
    if torch.ones(2, device="cuda").sin().isnan().any():
        break
    step += 1
print(step, "fakekernels" in sys.modules and sys.modules["fakekernels"].is_enabled())
finished = False
while not finished:
    finished = is_done(torch.ones(2, device="cuda") * step)
"""


def test_a_branch_is_named_once_and_only_an_endless_loop_is_stopped(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)
    done = run([*COMMAND, "--patch", "loops.py"], variables(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("loops.py:6 branches on a value")) == (1, "300 True\n", 1)
    assert "stopped the loop at" in done.stderr and "loops.py:11" in done.stderr


def test_text_generation_stops_at_its_line(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "generate.py").write_text(
        "import torch, transformers\n"
        "model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8)).cuda()\n"
        "model.generate(torch.ones(1, 4, dtype=torch.long).cuda(), max_new_tokens=3)"
    )
    done = run([*COMMAND, "generate.py"], variables(), cwd=tmp_path)
    assert (done.returncode, "stopped the loop at" in done.stderr) == (1, True), done.stderr
