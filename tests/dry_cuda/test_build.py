"""The first start, which builds the stand-ins."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from fakekernels import dry_cuda
from fakekernels.dry_cuda import build
from fakekernels.errors import UsageError
from tests.dry_cuda.support import COMMAND, needs_cuda_wheel, variables

pytestmark = needs_cuda_wheel


def test_concurrent_starts_after_a_killed_build(tmp_path):
    cache, log, compiler, script = (tmp_path / name for name in ("a cache, spaced", "log", "compiler", "script.py"))
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {os.environ.get("CXX") or "c++"} "$@"\n')
    compiler.chmod(0o755)
    script.write_text("import sys\nprint(sys.modules['fakekernels_inside.standins'].machine().capability)")
    options = {"env": variables(XDG_CACHE_HOME=cache, CXX=compiler), "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([*COMMAND, script], start_new_session=True, **options) as killed:
        while not list(cache.rglob("*.so")):
            assert killed.poll() is None
            time.sleep(0.05)
        os.killpg(killed.pid, signal.SIGKILL)
    log.unlink()

    starts = [subprocess.Popen([*COMMAND, script], **options) for _ in range(3)]
    assert [(start.communicate(timeout=900)[0], start.returncode) for start in starts] == [("90\n", 0)] * 3
    assert log.read_text().count("loader.cpp") == 1
    assert not list(cache.rglob("building-*"))


def test_a_finished_build_needs_no_compiler_until_a_source_changes(monkeypatch, tmp_path):
    built = dry_cuda.environment()["LD_PRELOAD"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(build, "_SOURCES", shutil.copytree(build._SOURCES, tmp_path / "sources"))
    assert dry_cuda.environment()["LD_PRELOAD"] == built
    with open(tmp_path / "sources" / "core.h", "a") as header:
        header.write("\n")
    with pytest.raises(UsageError, match="no-such-compiler"):
        dry_cuda.environment()


def test_the_environment_keeps_other_preloads_and_leaves_this_process_alone(monkeypatch):
    dry_cuda.environment()
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    before = dict(os.environ)
    assert dry_cuda.environment()["LD_PRELOAD"].startswith("libm.so.6:")
    assert dict(os.environ) == before


@pytest.mark.skipif(dry_cuda.is_active(), reason="this process runs dry")
def test_a_python_that_ignored_the_preload_is_not_started_again(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", dry_cuda.environment()["LD_PRELOAD"])
    with pytest.raises(UsageError, match=f"{sys.executable} did not load"):
        dry_cuda.environment()
