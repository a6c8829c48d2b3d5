"""Run under the dry run, by test_programs.py. The order matters: fakekernels is imported half-way."""

import sys

import pytest
import torch
from torch import nn


def transform():
    torch.compiler.reset()
    x = torch.zeros(4, 1, 1, dtype=torch.complex64, device="cuda").expand(4, 2, 3)
    return torch.compile(lambda x: torch.ops.aten._fft_c2c(x, [0], 0, True))(x)


def test_stock_fails_a_stride_assert():
    assert "fakekernels" not in sys.modules
    with pytest.raises(AssertionError, match=r"expected size \d+==\d+, stride"):
        transform()


def test_the_import_cures_it():
    import fakekernels  # noqa: F401

    assert transform().shape == (4, 2, 3)


def test_a_model_trains():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 8), nn.Softmax(1)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        output = torch.compile(model, fullgraph=True)(torch.randn(4, 3, 8, 8, device="cuda"))
    output.sum().backward()
    assert all(each.grad.shape == each.shape for each in model.parameters())
