"""A protected program, as the dry run starts it. These need no CUDA build, and no torch."""

import hashlib
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from fakekernels import startup
from fakekernels.dry_cuda.launcher import command
from fakekernels.protection.policy import Policy

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")
HEAD = "import ctypes, mmap, os, shutil, socket, sqlite3, subprocess, sys, tempfile\nfrom pathlib import Path\n"
LISTING = """
for folder, folders, files in sorted(os.walk(".")):
    for path in sorted(Path(folder, name) for name in folders + files):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        print(path, oct(path.lstat().st_mode), content)
"""
WRITES = {
    "create": "Path('new').write_text('new'); os.makedirs('a/b'); Path('a/b/c').touch()",
    "overwrite": "Path('best.pt').write_text('zeros')",
    "append": "with open('best.pt', 'a') as file: file.write('more')",
    "update": "with open('best.pt', 'r+') as file: file.write('X')",
    "truncate": "os.truncate('best.pt', 1)",
    "rename over": "Path('tmp').write_text('new'); os.replace('tmp', 'best.pt')",
    "rename away": "os.rename('best.pt', 'old/last.pt')",
    "rename a folder": "os.rename('old', 'older'); os.mkdir('old')",
    "delete": "os.remove('best.pt')",
    "delete a tree": "shutil.rmtree('old'); os.mkdir('old')",
    "through a link": "Path('link').write_text('zeros')",
    "new links": "os.link('best.pt', 'hard'); Path('hard').write_text('zeros'); os.symlink('old', 'soft')",
    "mode": "os.chmod('best.pt', 0o600); os.fchmod(os.open('old/one.pt', os.O_RDONLY), 0o600)",
    "memory map": "with open('best.pt', 'r+b') as file, mmap.mmap(file.fileno(), 0) as data: data[:2] = b'00'",
    "by descriptor": "os.unlink('one.pt', dir_fd=os.open('old', os.O_RDONLY))",
    "reopened": "Path(f'/proc/self/fd/{os.open(\"best.pt\", os.O_RDONLY)}').write_text('zeros')",
    "native code": "os.write(ctypes.CDLL(None).syscall(2, b'best.pt', os.O_WRONLY | os.O_TRUNC), b'zeros')",
    "a shell": "subprocess.run('echo 0 > best.pt; cp -r old copy; rm -r old; mv copy moved', shell=True, check=True)",
    "a bare Python": "subprocess.run([sys.executable, '-IS', '-c', 'open(\"best.pt\", \"w\")'], env={}, check=True)",
    "a fork": "os.wait() if os.fork() else (os.remove('best.pt'), os._exit(0))",
    "in a new folder": (
        "os.mkdir('run'); os.chdir('run'); Path('../best.pt').write_text(os.getcwd()[-3:]); os.chdir('..')"
    ),
    "a database": "db = sqlite3.connect('runs.db'); db.execute('create table t(x)'); db.commit(); db.close()",
}


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "old").mkdir()
    (home / "best.pt").write_text("weights")
    (home / "old" / "one.pt").write_text("older weights")
    (home / "link").symlink_to("best.pt")
    return home


def state_of(folder):
    files = {path: path.lstat() for path in folder.rglob("*")}
    return {
        path: (each.st_mode, each.st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path, each in files.items()
    }


def protected(code, home, *options, before=(), **policy):
    asked = json.dumps(Policy(set_aside=str(home.with_name("aside")), **policy))
    argv = [*before, *command([*options, "-c", HEAD + textwrap.dedent(code)])]
    variables = os.environ | startup.with_hook({startup.PROTECT: asked})
    return subprocess.run(argv, cwd=home, env=variables, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("name", WRITES)
def test_a_program_sees_what_it_would_unprotected_and_changes_nothing(home, name):
    twin, before = shutil.copytree(home, home.with_name("twin"), symlinks=True), state_of(home)
    code = WRITES[name] + LISTING
    plain = subprocess.run([sys.executable, "-c", HEAD + code], cwd=twin, capture_output=True, text=True, check=True)
    done = protected(code, home)
    assert state_of(home) == before
    assert (done.returncode, done.stdout) == (0, plain.stdout), done.stderr


@pytest.mark.parametrize("option", ["-I", "-S", "-E"])
def test_no_option_of_python_lifts_the_protection(home, option):
    assert protected("os.remove('best.pt')", home, option).returncode == 0
    assert (home / "best.pt").exists()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_one_line_says_how_many_files_were_set_aside_and_where(home, ending):
    done = protected(f"Path('a').write_text('one'); Path('best.pt').write_text('two'); {ending}", home)
    (place,) = re.fullmatch(r"fakekernels: the program wrote 2 files, set aside in (.*); .*\n", done.stderr).groups()
    assert sorted(each.read_text() for each in Path(place).rglob("*") if each.is_file()) == ["one", "two"]


def test_only_the_folder_that_is_let_through_changes(home):
    (home / "old" / "way out").symlink_to(home / "best.pt")
    code = "Path('old/two.pt').write_text('new'); Path('old/way out').write_text('0'); shutil.move('best.pt', 'old/b')"
    done = protected(code, home, writable=[str(home / "old")])
    assert done.returncode == 0, done.stderr
    assert [(home / each).read_text() for each in ("old/two.pt", "old/b", "best.pt")] == ["new", "0", "weights"]


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix"])
@pytest.mark.parametrize("network", [False, True])
def test_a_server_outside_is_reached_only_with_the_network(home, kind, network):
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as server:
        server.bind(f"\0fakekernels-test-{os.getpid()}" if kind == "unix" else ("127.0.0.1", 0))
        server.setblocking(False)
        kind == "udp" or server.listen()
        send = "it.sendto(b'0', {0!r})" if kind == "udp" else "it.connect({0!r})"
        code = f"it = socket.socket({int(family)}, {int(server.type)}); {send.format(server.getsockname())}"
        done = protected(code, home, network=network)
        try:
            was_reached = bool(server.recv(1) if kind == "udp" else server.accept()[0].close() or True)
        except BlockingIOError:
            was_reached = False
    assert (was_reached, done.returncode, "--network" in done.stderr) == (network, int(not network), not network)


def test_a_program_reaches_its_own_servers(home):
    code = """
        import multiprocessing
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        with multiprocessing.Manager() as manager:
            print(manager.list([7])[0])
    """
    done = protected(code, home)
    assert (done.returncode, done.stdout) == (0, "7\n"), done.stderr


def test_it_refuses_to_start_where_it_cannot_protect(home):
    """As in a container that forbids ptrace."""
    forbidding = """if True:
        import ctypes, os, struct, sys
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in rules))
        prctl = ctypes.CDLL(None).prctl
        assert not prctl(38, 1, 0, 0, 0) and not prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0)
        os.execv(sys.argv[1], sys.argv[1:])
    """
    done = protected("os.remove('best.pt')", home, before=[sys.executable, "-E", "-c", forbidding])
    assert (done.returncode, (home / "best.pt").exists()) == (2, True)
    assert "refuses ptrace" in done.stderr and "--unprotected" in done.stderr
