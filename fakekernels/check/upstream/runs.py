"""Runs a report's scripts as their reader will: in a Python that has imported nothing but torch.

That import takes seconds, so each script gets a fork of one such process.
"""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fakekernels import compat, dry_cuda
from fakekernels.errors import UsageError

_SERVER = f"""
import os, runpy, signal, sys, torch, {compat.INDUCTOR_COMPILE}
for folder in sys.stdin:
    if not os.fork():
        signal.alarm(600)
        os.chdir(folder[:-1])
        output = os.open("output", os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1), os.dup2(output, 2), os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        runpy.run_path("script.py", run_name="__main__")
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
# As `dry_cuda.plausible_answers`, under which the fault was found. A GPU needs none.
_PLAUSIBLE = "import ctypes; ctypes.CDLL(None).dry_cuda_exchange_count(ctypes.c_int64(2))"
_ERROR = re.compile(
    r"^[\w.]*(Error|Exception|Unsupported|Failed)\b.*(\n+(?!To execute|Set TORCH|-{20}|from user code|  Hint).+){0,4}",
    re.M,
)
_LONGEST_MESSAGE = 600


PATCHED = "import fakekernels\nfakekernels.enable()\n"


class Run(NamedTuple):
    status: int
    output: str

    @property
    def passes(self) -> bool:
        return self.status == 0 and "skipped=" not in self.output

    @property
    def error(self) -> str:
        """The last that was raised. A crash has none."""
        errors = [each[0] for each in _ERROR.finditer(self.output)]
        return errors[-1][:_LONGEST_MESSAGE].strip() if errors else f"The process ends with status {self.status}."


@functools.cache
def _server() -> subprocess.Popen[str]:
    """It ends with this process, when its input closes."""
    # With CI set, torch's test runner takes itself for PyTorch's own CI, and needs that one's packages.
    variables = {key: value for key, value in os.environ.items() if key not in ("FAKEKERNELS_SKIP", "CI")}
    variables |= {"FAKEKERNELS": "0", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}  # For a library.
    code, pipe = _PLAUSIBLE * dry_cuda.is_active() + _SERVER, subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code], env=variables, stdin=pipe, stdout=pipe, text=True)


def run(script: str) -> Run:
    server = _server()
    assert server.stdin is not None and server.stdout is not None
    with tempfile.TemporaryDirectory(prefix="fakekernels-") as folder:
        Path(folder, "script.py").write_text(script, encoding="utf-8")
        print(folder, file=server.stdin, flush=True)
        if not (status := server.stdout.readline()):
            raise UsageError(f"a new Python cannot import torch: it ends with status {server.wait()}")
        return Run(int(status), Path(folder, "output").read_text("utf-8", "replace").replace(folder + os.sep, ""))
