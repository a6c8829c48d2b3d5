"""The checker calls an operator again, with the program's own paths."""

import json
import socket
from pathlib import Path

import pytest
import torch

import fakekernels
from fakekernels.protection import attach
from fakekernels.protection.policy import Unprotectable
from tests.custom_ops import define

SCHEMA = "(Tensor x, str path) -> Tensor"


def _saving(x, path):
    torch.save(x, path)
    with open(f"{path}.log", "a") as log:
        log.write("called\n")
    return x.contiguous().clone()


saves = define("saves", _saving, lambda x, path: torch.empty_like(x), SCHEMA, namespace="saving")
library = torch.library.Library("noting", "DEF")  # noqa: TOR901
library.define(f"note{SCHEMA}")
library.impl(
    "note", lambda x, path: (Path(path).write_text(type(x).__name__), x.clone())[1], "CompositeExplicitAutograd"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def assert_saved_once(folder, wanted):
    assert torch.equal(torch.load(folder / "result.pt", weights_only=True), wanted)
    assert (folder / "result.pt.log").read_text() == "called\n"


@pytest.mark.parametrize("command", [("run",), ("run", "--variants"), ("audit", "saving", "--script")], ids=" ".join)
def test_a_command_leaves_what_the_program_saved(cli, folder, command):
    call = f"torch.ops.saving.saves(torch.arange(600.0).view(20, 30).t(), {str(folder / 'result.pt')!r})"
    (folder / "program.py").write_text(f"import torch\n{call}")
    status, output, error = cli(*command, "program.py")
    assert (status, "always contiguous" in output + error) == (1, True)
    assert_saved_once(folder, torch.arange(600.0).view(20, 30).t())


@pytest.mark.parametrize("can_fork", [True, False])
@pytest.mark.parametrize("can_trace", [True, False])
def test_crosscheck_leaves_what_its_one_call_saved(folder, monkeypatch, can_fork, can_trace):
    def refuse(*args, **kwargs):
        raise Unprotectable("the kernel refuses ptrace")

    if not can_fork:
        monkeypatch.setattr("fakekernels.check.runners.isolation.can_fork", lambda device: False)
    if not can_trace:
        monkeypatch.setattr(attach, "_attach", refuse)
    report = fakekernels.crosscheck(saves, (x := torch.randn(3, 4), str(folder / "result.pt")))
    assert_saved_once(folder, x)
    assert report.findings if can_trace else "cannot be protected" in str(report) and not report.ok


def test_a_compile_check_leaves_it_too(folder):
    right = define("right", _saving, lambda x, path: x.new_empty(x.shape), SCHEMA, namespace="compiled_saving")
    x = torch.randn(3)
    assert fakekernels.crosscheck(right, (x, "result.pt"), variants=False, compile=True).ok
    assert_saved_once(folder, x)


def test_a_repeat_writes_to_no_open_file_and_reaches_no_server(folder):
    with open("log", "w", buffering=1) as log, socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        address = server.getsockname()

        def publishing(x):
            log.write("called\n")
            with socket.socket(type=socket.SOCK_DGRAM) as client:
                client.sendto(b"called", address)
            return x.clone()

        fakekernels.crosscheck(define("publishes", publishing, torch.empty_like), (torch.ones(2, 3),))
        assert (Path("log").read_text(), server.recv(10)) == ("called\n", b"called")
        with pytest.raises(BlockingIOError):
            server.recv(10)


def test_a_kernel_that_is_its_own_fake_writes_only_for_the_program(cli, folder):
    (folder / "program.py").write_text("import torch\ntorch.ops.noting.note(torch.ones(2, 3), 'notes.txt')")
    assert cli("record", "-o", "calls.jsonl", "--script", "program.py")[0] == 0
    assert (folder / "notes.txt").read_text() == "Tensor"
    assert "noting.note.default" in [
        json.loads(line).get("op") for line in Path("calls.jsonl").read_text().splitlines()
    ]
    (folder / "notes.txt").unlink()
    status, _, error = cli("replay", "calls.jsonl")
    assert (status, "its only fake is its real kernel" in error, (folder / "notes.txt").exists()) == (1, True, False)
