"""Helpers shared by the tests."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

import fakekernels
from fakekernels.kernels import catalogue
from fakekernels.rules import registry

ROOT = Path(__file__).parent.parent
aten = torch.ops.aten
IN_CPP_MODE = os.environ.get("CPP_FAKETENSOR") == "1"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU; none is present")


class Call(torch.nn.Module):
    """A function as a module, for export."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def swapped(*sizes, dims=(-1, -2), **options):
    """A dense random tensor with two dims exchanged in memory."""
    return torch.randn(*sizes, **options).transpose(*dims).contiguous().transpose(*dims)


def nhwc(*sizes):
    return torch.randn(*sizes).contiguous(memory_format=torch.channels_last)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def metadata(tree):
    return [(x.dtype, tuple(x.shape), x.stride(), x.storage_offset(), x.is_conj()) for x in tensors(tree)]


def addressing(tree):
    """Dtypes, sizes, and the strides that address something."""
    return [
        (x.dtype, x.shape, [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1])
        for x in tensors(tree)
    ]


def on_fakes(function, *args, static=True):
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=static, allow_fallback_kernels=False)
    fakes = tree_map_only(torch.Tensor, mode.from_tensor, args)
    with mode:
        return function(*fakes)


def assert_compiles_to_eager(function, *args, **options):
    """The layouts and values of the outputs, and the gradients of any inputs that require them."""

    def results(run):
        inputs = tree_map_only(torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), args)
        outputs, sources = run(*inputs), [x for x in tensors(inputs) if x.requires_grad]
        loss = sum(x.abs().square().sum() for x in tensors(outputs))
        return outputs, torch.autograd.grad(loss, sources) if sources else ()

    torch.compiler.reset()
    eager, compiled = results(function), results(torch.compile(function, **options))
    assert addressing(compiled[0]) == addressing(eager[0])
    torch.testing.assert_close(compiled, eager, rtol=2e-3, atol=2e-3)


@contextmanager
def planted(op, function):
    """`function` as the rule of `op`, in place of any other."""
    fakekernels.disable()
    try:
        catalogue.all_rules()  # None may be loaded into the table that is then thrown away.
        with mock.patch.dict(registry.loaded, {op: {"cpu": registry.Rule(op, "cpu", function, op)}}):
            fakekernels.enable()
            yield
    finally:
        fakekernels.disable()
        fakekernels.enable()


def python(*args, cwd=None, **variables):
    """Runs Python in a process of its own."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    return subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )


def output_of(code, **variables):
    done = python("-c", textwrap.dedent(code), **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
