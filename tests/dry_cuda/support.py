"""Helpers for the tests that start a dry run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
COMMAND = [sys.executable, "-m", "fakekernels", "dry-cuda"]

needs_cuda_wheel = pytest.mark.skipif(
    sys.platform != "linux" or not torch.version.cuda,
    reason=f"the dry run needs a CUDA build of torch on Linux, and this is {torch.__version__}",
)


def variables(**changes):
    return {**os.environ, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in changes.items()}}


def run(command, env, **options):
    """The limit turns a hang into a failure."""
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=900, **options)
