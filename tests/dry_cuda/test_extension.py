"""The fake of a compiled CUDA extension is checked with no GPU."""

import os
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from tests.dry_cuda.support import COMMAND, HERE, needs_cuda_wheel, run, variables

pytestmark = [needs_cuda_wheel, pytest.mark.slow]
PROGRAM = """
import sys, torch, fakekernels

torch.ops.load_library(sys.argv[1])
x = torch.ones(3, 4, device="cuda")
for fake in (torch.empty_like, lambda x: x.new_empty(x.shape)):
    with torch.library._scoped_library("extension", "FRAGMENT") as library:
        torch.library.register_fake("extension::twice", fake, lib=library)
        report = fakekernels.crosscheck(torch.ops.extension.twice, (x,))
    print([(finding.op, finding.kind) for finding in report.findings])
"""


def build(library):
    runtime = next(Path(torch.__file__).parents[1].glob("nvidia/*/lib/libcudart.so.*"))
    options = [
        *(f"-I{folder}" for folder in cpp_extension.include_paths()),
        *(f"-L{folder}" for folder in cpp_extension.library_paths()),
        *("-std=c++20", "-shared", "-fPIC", "-lc10", "-ltorch_cpu"),
    ]
    done = run([os.environ.get("CXX", "c++"), HERE / "extension.cpp", "-o", library, *options, runtime], variables())
    assert done.returncode == 0, done.stderr


def test_a_wrong_fake_is_found_and_a_right_one_passes(tmp_path):
    build(tmp_path / "extension.so")
    (tmp_path / "program.py").write_text(PROGRAM)
    done = run([*COMMAND, tmp_path / "program.py", tmp_path / "extension.so"], variables())
    assert done.returncode == 0, done.stderr
    wrong, right = done.stdout.splitlines()
    assert ("('extension.twice.default', 'stride')" in wrong, right) == (True, "[]")
