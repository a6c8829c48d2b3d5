"""An exported program takes the sizes that eager takes, decomposed or not. Eager gives each expected value."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing import assert_close

from tests.support import Call

pytestmark = [pytest.mark.slow, pytest.mark.by_release]
STATISTICS = torch.tensor([0.5, -1.0, 2.0]), torch.tensor([1.5, 0.25, 3.0])
IMAGE = torch.arange(32.0).view(1, 2, 4, 4)


def programs(function, *args, dynamic=None):
    program = export(Call(function), args, dynamic_shapes=dynamic and ((dict.fromkeys(dynamic, Dim.DYNAMIC),),))
    torch.export.save(program, saved := io.BytesIO())
    return program.module(), torch.export.load(saved).run_decompositions().module()


def resized(mode):
    return lambda x: F.interpolate(IMAGE, size=(x.shape[0], x.shape[0] + 1), mode=mode, align_corners=True)


OF_KEPT_ROWS = {
    "batch_norm": (0, lambda x: F.batch_norm(x, *STATISTICS)),
    "batch_norm that trains": (1, lambda x: F.batch_norm(x, None, None, training=True)),
    "cdist": (0, lambda x: torch.cdist(x[:, 0], x[:, 1], p=1) + torch.cdist(x[:, 0], x[:, 2])),
    "kron": (0, lambda x: torch.kron(x[:, 0], x[:, :, :2])),
    "tensordot": (0, lambda x: torch.tensordot(x, x, ([-1, 0], [2, 0]))),
    "tensordot that broadcasts": (0, lambda x: torch.tensordot(x, x.sum(0, keepdim=True), ([0], [0]))),
    "take_along_dim": (0, lambda x: torch.take_along_dim(x, x[:, :1].argsort(2), -1)),
    "bilinear": (1, resized("bilinear")),
}


@pytest.mark.parametrize("name", OF_KEPT_ROWS)
def test_sizes_that_depend_on_data(name):
    (least, function), x = OF_KEPT_ROWS[name], torch.randn(6, 3, 8)
    for program in programs(lambda x, keep: function(x[keep]), x, torch.arange(6) < 3):
        for count in (least, 1, 2, 5):
            assert_close(program(x, torch.arange(6) < count), function(x[:count]), rtol=1e-4, atol=1e-4)


OF_A_LENGTH = {
    "max_pool1d": lambda x: F.max_pool1d(x, 3, 2, 1),
    "as_tensor": lambda x: torch.as_tensor([[x.shape[2], 2]], dtype=torch.float64) + x.sum(),
    "asarray": lambda x: torch.asarray([x.shape[2], 2]),
    "new_tensor": lambda x: x.new_tensor([x.shape[2], 2]),
}


@pytest.mark.parametrize("name", OF_A_LENGTH)
def test_a_length_is_not_fixed(name):
    function = OF_A_LENGTH[name]
    for program in programs(function, torch.randn(2, 3, 10), dynamic=[2]):
        for x in (torch.randn(2, 3, 12), torch.randn(2, 3, 17)):
            assert_close(program(x), function(x))


@pytest.mark.parametrize("onednn", [True, False])
def test_a_convolution_is_laid_out_as_it_runs(onednn):
    for memory_format, convolve in ((torch.channels_last, F.conv2d), (torch.channels_last_3d, F.conv3d)):
        extent = (5,) * (2 + (convolve is F.conv3d))
        x, weight = (torch.randn(n, 4, *extent).to(memory_format=memory_format) for n in (16, 6))
        x = F.pad(x, (1, 1) * len(extent)).contiguous(memory_format=memory_format)
        with torch.backends.mkldnn.flags(onednn):
            recorded = export(Call(convolve), (x, weight)).graph.output_node().args[0][0].meta["val"]
            assert recorded.stride() == convolve(x, weight).stride()
            assert torch.backends.mkldnn.enabled == onednn


def test_outside_export_a_composite_still_breaks_the_graph():
    def function(x, keep):
        return torch.kron(x[keep], x).sum()

    x = torch.randn(5, requires_grad=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = torch.compile(function, backend="aot_eager")(x, x > 0)
    assert_close(*(torch.autograd.grad(each, x) for each in (actual, function(x, x > 0))))
