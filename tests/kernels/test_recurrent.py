"""oneDNN's LSTM layer, at sizes that fill several pages of its workspace."""

import random

import pytest
import torch
from torch import nn
from torch.export import Dim, export

from tests.support import assert_compiles_to_eager, aten, metadata, on_fakes

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


class Layer(nn.Module):
    """Export keeps nn.LSTM away from oneDNN, so this calls the operator itself."""

    def __init__(self, flags):
        super().__init__()
        self.flags = flags

    def forward(self, *operands):
        return aten.mkldnn_rnn_layer(*operands, self.flags[0], [], 2, int(operands[-1].shape[1]), 2, *self.flags[1:])


def operands(steps, batch, features, hidden):
    gates = 4 * hidden
    sizes = (steps, batch, features), (gates, features), (gates, hidden), gates, gates, (batch, hidden), (batch, hidden)
    return tuple(torch.randn(each) for each in sizes)


@pytest.mark.parametrize("static", [True, False], ids=["static", "symbolic"])
@pytest.mark.parametrize("seed", range(12))
def test_the_workspace_is_eagers_in_either_grad_mode(seed, static):
    draw = random.Random(seed)
    args = operands(*draw.choices([1, 2, 7, 16, 33], k=2), *draw.choices([1, 3, 16, 33, 64, 250, 256], k=2))
    layer = Layer(draw.choices([True, False], k=5))
    for is_recording in (True, False, True):
        with torch.set_grad_enabled(is_recording):
            assert metadata(on_fakes(layer, *args, static=static)) == metadata(layer(*args))


@pytest.mark.parametrize("is_recording", [True, False])
def test_the_workspace_narrows_no_exported_size(is_recording, tmp_path):
    layer, file, batch = Layer([False, True, False, False, False]), tmp_path / "lstm.pt2", Dim("batch")
    dims = {0: Dim("steps"), 1: batch}, None, None, None, None, {0: batch}, {0: batch}
    with torch.set_grad_enabled(is_recording):
        torch.export.save(export(layer, operands(5, 3, 4, 6), dynamic_shapes=(dims,)).run_decompositions(), file)
        for args in (operands(2, 2, 4, 6), operands(9, 700, 4, 6)):
            torch.testing.assert_close(torch.export.load(file).module()(*args)[:3], layer(*args)[:3])


@pytest.mark.slow
@pytest.mark.parametrize("is_recording", [True, False])
def test_a_frozen_lstm_compiles(is_recording):
    layer = nn.LSTM(4, 6).requires_grad_(False)
    with torch._dynamo.config.patch(allow_rnn=True), torch.set_grad_enabled(is_recording):
        assert_compiles_to_eager(layer, torch.randn(5, 3, 4), fullgraph=True, dynamic=True)
