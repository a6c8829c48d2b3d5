"""Programs under `fakekernels dry-cuda`."""

import json
import signal
import subprocess

import pytest

from fakekernels import dry_cuda
from tests.dry_cuda.support import COMMAND, HERE, needs_cuda_wheel, run, variables

pytestmark = needs_cuda_wheel
USER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "PYTORCH_KERNEL_CACHE_PATH", "TMPDIR")


def passes_and_spares_the_caches(tests, tmp_path, *selection):
    caches = {name: tmp_path / name for name in USER_CACHES}
    for folder in caches.values():
        folder.mkdir()
    # Without its caches of graphs, a second run compiles again.
    fresh = {"TORCHINDUCTOR_FX_GRAPH_CACHE": 0, "TORCHINDUCTOR_AUTOGRAD_CACHE": 0, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", *selection]
    done = run([*COMMAND, "-m", "pytest", *options, HERE / tests], variables(**caches, **fresh))
    assert done.returncode == 0, done.stdout + done.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_eager_calls(tmp_path):
    passes_and_spares_the_caches("inside_eager.py", tmp_path)


def test_rules_on_rare_calls(tmp_path):
    passes_and_spares_the_caches("inside_rules.py", tmp_path)


def test_an_older_gpu_takes_misaligned_attention():
    program = """if True:
        import fakekernels, torch
        from torch._subclasses.fake_tensor import FakeTensorMode
        def attend():
            x = torch.zeros(2, 4, 5, 6, device="cuda")
            return torch.ops.aten._scaled_dot_product_efficient_attention(x, x, x, None, False)[0].stride()
        real = attend()
        with FakeTensorMode():
            assert attend() == real
    """
    assert dry_cuda.launch(["-c", program], capability="7.5") == 0


@pytest.mark.slow
def test_compiled_calls(tmp_path):
    passes_and_spares_the_caches("inside_compiled.py", tmp_path)


@pytest.mark.slow
def test_models_train_eagerly(tmp_path):
    passes_and_spares_the_caches("inside_models.py", tmp_path, "-k", "not compiled")


@pytest.mark.slow
def test_models_train_compiled(tmp_path):
    passes_and_spares_the_caches("inside_models.py", tmp_path, "-k", "compiled")


def test_arguments_streams_and_status_pass_through(tmp_path):
    script = tmp_path / "a script.py"
    script.write_text("import sys\nprint(sys.argv[1:], input(), 'fakekernels' in sys.modules)\nsys.exit(7)")
    done = run([*COMMAND, script, "-m", "--capability", "a b", "--"], variables(), input="typed\n")
    assert (done.returncode, done.stdout) == (7, "['-m', '--capability', 'a b', '--'] typed False\n")
    assert "no kernel runs" in done.stderr and "values mean nothing" in done.stderr


def test_a_signal_reaches_the_program(tmp_path):
    script = tmp_path / "waits.py"
    script.write_text("print('ready', flush=True)\ninput()")
    with subprocess.Popen([*COMMAND, script], env=variables(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"ready\n"
        child.terminate()
        assert child.wait(60) == -signal.SIGTERM


def test_launch_gives_the_exit_status():
    assert dry_cuda.launch(["-c", "raise SystemExit(3)"]) == 3
    assert dry_cuda.launch(["-c", "import os; os.kill(os.getpid(), 9)"]) == 137


def test_python_children_get_the_stand_ins_and_other_tools_do_not(capfd):
    program = """if True:
        import subprocess, sys
        def has_stand_ins(*command):
            return b"libcudart" in subprocess.check_output(command)
        through_a_shell = ["sh", "-c", '"$0" -c "$1"', sys.executable, "print(open('/proc/self/maps').read())"]
        print(has_stand_ins("cat", "/proc/self/maps"), has_stand_ins(*through_a_shell))
    """
    assert dry_cuda.launch(["-c", program]) == 0
    assert capfd.readouterr() == ("False True\n", "")


def test_the_capability_chooses_the_attention_backend(tmp_path):
    """Flash attention needs 8.0. Below that, torch takes the efficient kernel."""
    script = tmp_path / "attention.py"
    script.write_text(
        "import json, torch\n"
        "q = torch.randn(2, 4, 128, 64, dtype=torch.half, device='cuda', requires_grad=True)\n"
        "node = torch.nn.functional.scaled_dot_product_attention(q, q, q).grad_fn.name()\n"
        "print(json.dumps([torch.cuda.get_device_capability(), node]))"
    )
    for capability, backend in ([7, 5], "Efficient"), ([8, 0], "Flash"):
        done = run([*COMMAND, "--capability", "{}.{}".format(*capability), script], variables())
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == [capability, f"ScaledDotProduct{backend}AttentionBackward0"]
