"""Status 0 means that what was asked for was checked, and was right. Anything else names its cause."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
import torch

from fakekernels.check.sweep import sources
from fakekernels.check.sweep.samples.base import Sample
from tests import custom_ops
from tests.support import ROOT, python

HEAD = """\
import ctypes, os, subprocess, sys, time, torch
from tests.custom_ops import column_major, densifies
def wrong(*_):
    return densifies(torch.ones(2, 3).t())
torch.ones(2) + 1
"""
FINDING = "planted.densifies.default: stride in output 0"
QUICK = "--rounds", "1", "--jobs", "1"


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def write(source):
        (tmp_path / "program.py").write_text(HEAD + textwrap.dedent(source))
        return "program.py"

    return write


def command(*args, **variables):
    done = python("-m", "fakekernels", *args, **variables)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("os._exit(0)", 1, "with status 0"),
        ("ctypes.CDLL(None).exit(0)", 1, "with status 0"),
        ("os.abort()", 134, "by SIGABRT"),
    ],
)
def test_a_process_that_ends_early_gets_its_report(program, tmp_path, ending, status, cause):
    (scratch := tmp_path / "scratch").mkdir()
    code, text = command("run", program(f"wrong()\n{ending}"), TMPDIR=str(scratch))
    assert (code, FINDING in text, f"Not a pass. The process was ended {cause}" in text) == (status, True, True), text
    assert not list(scratch.glob("fakekernels*"))


@pytest.mark.parametrize(
    "args",
    [
        ("record", "-o", "old.jsonl", "--script", "program.py"),
        ("audit", "planted", "--import", "program"),
        ("replay", ROOT / "tests/recordings/cpu-mkl.jsonl", "--import", "program"),
    ],
    ids=lambda args: args[0],
)
def test_no_command_passes_after_os_exit(program, tmp_path, args):
    program("os._exit(0)")
    (tmp_path / "old.jsonl").write_text("old")
    code, text = command(*args)
    assert (code > 0, "was ended with status 0" in text, (tmp_path / "old.jsonl").read_text()) == (True, True, "old")


def test_an_import_that_exits_is_named(cli, program):
    program("sys.exit(0)")
    status, _, error = cli("audit", "planted", "--import", "program")
    assert (status, "cannot import program: it calls sys.exit(0)" in error) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_reports_what_it_saw(program, tmp_path, number):
    argv = [sys.executable, "-m", "fakekernels", "run", program("wrong()\ntime.sleep(600)")]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        assert "planted.densifies.default" in next(line for line in run.stderr if "found a fault" in line)
        run.send_signal(number)
        rest = run.communicate(timeout=120)[1]  # The program holds the pipe, so it has ended too.
    assert (run.returncode, FINDING in rest) == ((-number, False) if number == signal.SIGKILL else (128 + number, True))


@pytest.mark.parametrize("ending", ["", "sys.exit()"])
def test_a_program_ends_as_under_python(program, tmp_path, ending):
    source = f"import atexit\nlog = open('log', 'w')\nlog.write('last ')\natexit.register(log.write, 'words')\n{ending}"
    assert (command("run", program(source))[0], (tmp_path / "log").read_text()) == (0, "last words")


CHILDREN = {
    "a loader's worker": "list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=wrong))",
    "spawn": "if __name__ == '__main__':\n    torch.multiprocessing.spawn(wrong)",
    "a subprocess": "wrong() if sys.argv[1:] else subprocess.run([sys.executable, 'program.py', 'child'], check=True)",
    "one that is not joined": "torch.multiprocessing.Process(target=lambda: (time.sleep(2), wrong())).start()",
}


@pytest.mark.parametrize("name", CHILDREN)
def test_calls_in_a_child_process_are_checked_and_recorded(program, tmp_path, name):
    code, text = command("record", "-o", "calls.jsonl", "--script", program(CHILDREN[name]))
    assert (code, FINDING in text, "program.py:4" in text, "Traceback" in text) == (1, True, True, False), text
    assert "planted.densifies" in (tmp_path / "calls.jsonl").read_text()


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "map(lambda x: column_major(x.detach().t()) + x.t(), xs)",
        "scan(lambda c, x: (c + x, column_major(x.detach().t())), torch.ones(2, 3), xs)",
    ],
    ids=["map", "scan"],
)
def test_calls_in_a_body_are_checked(cli, program, call, requires_grad):
    head = "from torch._higher_order_ops.map import map\nfrom torch._higher_order_ops.scan import scan\n"
    status, _, report = cli("run", program(f"{head}xs = torch.ones(2, 2, 3, requires_grad={requires_grad})\n{call}"))
    assert (status, "column_major.default: stride" in report, "Traceback" in report) == (1, True, False), report


@pytest.mark.parametrize(
    ("args", "source", "status", "words"),
    [
        (["run"], "sys.exit(256)", 1, "No finding"),
        (["run", "--namespace", "aten", "--namespace", "mien"], "", 2, "No call of the namespace mien"),
        (["record", "-o", "calls.jsonl", "--script"], "densifies(torch.ones(2, device='meta'))", 1, "Not a pass"),
        (["run"], "wrong()\ndensifies.register_fake(lambda x: x.new_empty(x.shape))\nwrong()", 1, FINDING),
    ],
)
def test_a_program_gets_its_status(cli, program, args, source, status, words):
    try:
        result = cli(*args, program(source))
    finally:
        custom_ops.densifies.register_fake(torch.empty_like)
    assert (result[0], words in result[2]) == (status, True), result[2]


REPLACEMENTS = {
    "register_fake": "torch.library.register_fake('replaced::op', torch.empty_like, lib=lib, allow_override=True)",
    "a Meta kernel": "lib.impl('op', torch.empty_like, 'Meta', allow_override=True)",
    "a new definition": "lib._destroy()\nlib = defined(torch.empty_like)",
}


@pytest.mark.filterwarnings("ignore:.*[Oo]verrid")
@pytest.mark.parametrize("name", REPLACEMENTS)
def test_a_replaced_fake_is_checked_anew(cli, program, name):
    head = """\
        def defined(fake):
            lib = torch.library.Library("replaced", "FRAGMENT")
            lib.define("op(Tensor x) -> Tensor")
            lib.impl("op", lambda x: x.contiguous() + 1, "CPU")
            lib.impl("op", fake, "Meta")
            return lib
        lib = defined(lambda x: x.new_empty(x.shape))
    """
    call = "\ntorch.ops.replaced.op(torch.ones(2, 3).t())\n"
    status, _, report = cli("run", program(f"{textwrap.dedent(head)}{call}{REPLACEMENTS[name]}{call}lib._destroy()"))
    assert (status, "replaced.op.default: stride" in report) == (1, True), report


def test_storage_and_profiler_calls_are_no_gap(cli, program):
    source = "import copy\nwith torch.profiler.record_function('step'):\n    copy.deepcopy(torch.ones(2))"
    status, _, report = cli("run", program(source))
    assert (status, "; 0 not run" in report, "Not checked" in report) == (0, True, False), report


def test_a_replay_without_the_import_fails(cli, program):
    assert cli("record", "-o", "calls.jsonl", "--script", program("densifies(torch.ones(2))"))[0] == 0
    code, text = command("replay", "calls.jsonl")
    assert (code, "No call of planted.densifies.default was checked: --import" in text) == (2, True)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["check", "--dtype", "int64", "linalg.svd", "bitwise_not"], "No call of linalg.svd was checked"),
        (["record", "-o", "calls.jsonl", "--dtype", "int64", "linalg.svd", "bitwise_not"], "No call of linalg.svd"),
        (["check", "--dtype", "float32,int64", "bitwise_not"], "No call was checked in float32"),
    ],
)
def test_a_glob_or_dtype_without_a_call_is_named(cli, program, args, words):
    status, _, error = cli(*args, *QUICK)
    assert (status, words in error) == (2, True), error


def test_an_operator_whose_samples_all_crash_fails_the_check(cli, monkeypatch):
    monkeypatch.setitem(sources.all_sources(), "crashing", lambda device, dtype: [Sample(os.abort, (), {})])
    status, _, error = cli("check", *QUICK, "crashing", "bitwise_not", "--dtype", "int64")
    assert (status, "No sample of crashing ran: sample 0 crashed (SIGABRT)" in error) == (2, True), error


def test_a_compile_check_fails_if_nothing_is_compiled(cli):
    with torch.compiler.set_stance("force_eager"):
        status, _, error = cli("check", "--compile", *QUICK, "sin")
    assert (status, "nothing can be compiled" in error) == (2, True)


def test_run_takes_a_baseline_and_reports_stale_entries(cli, program):
    options = "--baseline", "known.jsonl"
    assert cli("run", *options, "--update-baseline", program("wrong()"))[0] == 0
    assert cli("run", *options, program("densifies(torch.ones(7, 5).t())"))[0] == 0
    assert cli("run", *options, program("wrong(), densifies(torch.ones(2, 3, 4).mT)"))[0] == 1
    status, _, report = cli("run", *options, program("densifies(torch.ones(2))"))
    assert (status, "known.jsonl:2: planted.densifies.default had no such stride fault" in report) == (0, True)


def test_a_killed_audit_has_shown_progress_and_left_a_report(program, tmp_path):
    program("""
        from tests.custom_ops import define
        define("a", lambda x: x.contiguous() + 1, torch.empty_like, namespace="slow")
        define("b", lambda x: time.sleep(600), torch.empty_like, namespace="slow")
    """)
    argv = [sys.executable, "-m", "fakekernels", "audit", "slow", "--import", "program", "--jobs=1", "--json=a.json"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        assert next(line for line in run.stderr if line.startswith("[")).startswith("[1/2] slow.a.default is wrong")
        run.kill()
    report = json.loads((tmp_path / "a.json").read_text())
    assert ([each["status"] for each in report["operators"]], len(report["unchecked"])) == (["wrong", "not reached"], 1)


def test_an_audit_takes_globs_and_its_repro_imports_any_module(cli, program, tmp_path):
    source = "import torch\nfrom tests.custom_ops import define\n"
    source += "for name in ('one', 'other'): define(name, torch.clone, lambda x: x.new_empty(1), namespace='globbed')"
    (tmp_path / "my-lib.py").write_text(source)
    assert cli("audit", "globbed::on*", "--import", "my-lib", "--json", "a.json")[0] == 1
    (only,) = json.loads((tmp_path / "a.json").read_text())["operators"]
    with pytest.raises(AssertionError, match="real"):
        exec(only["findings"][0]["repro"], {})


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full disk")
@pytest.mark.parametrize("args", [("check", "--json"), ("record", "-o")], ids=" ".join)
def test_a_failed_write_is_named(cli, args):
    status, _, error = cli(*args, "/dev/full", *QUICK, "sin")
    assert (status, "cannot write /dev/full: No space left" in error) == (2, True)
