"""An exported program takes the sizes that eager takes, decomposed or not. Eager gives each expected value."""

import contextlib
import io
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing import assert_close

import fakekernels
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


def cropped(x):
    return F.pad(x, (0, -x.shape[2] % 3))[..., : x.shape[2]]


def windows(x):
    return x[..., : x.shape[2] // 6 * 6].clone().view(2, 3, -1, 6).transpose(1, 2)


def padded_to_whole_steps(x):
    amount = max((math.ceil(x.shape[2] / 2) - 1) * 2 + 3 - x.shape[2], 0)
    return F.pad(x, (amount // 2, amount - amount // 2))


OF_A_LENGTH = {
    "max_pool1d": lambda x: F.max_pool1d(x, 3, 2, 1),
    "as_tensor": lambda x: torch.as_tensor([[x.shape[2], 2]], dtype=torch.float64) + x.sum(),
    "asarray": lambda x: torch.asarray([x.shape[2], 2]),
    "new_tensor": lambda x: x.new_tensor([x.shape[2], 2]),
    "linspace": lambda x: torch.linspace(0.5, x.shape[2] - 0.5, x.shape[2]),
    "kron": lambda x: torch.kron(x, x[0]),
    "multi_dot": lambda x: torch.linalg.multi_dot([x[0, 0], x[0].T, x[1], x[0].T]),
    "_chunk_cat": lambda x: torch._chunk_cat([x, x * 2], 2, 4),
    "a crop made contiguous": lambda x: cropped(x).contiguous().view(-1),
    "a crop reshaped": lambda x: cropped(x).reshape(-1),
    "one window": lambda x: windows(x).contiguous().view(-1, 6),
    "one window reshaped": lambda x: windows(x).reshape(-1, 6),
    "one pooled column": lambda x: (y := F.avg_pool1d(x, 6)).relu() * x.sum().expand_as(y) / y.shape[2],
}


@pytest.mark.parametrize("name", OF_A_LENGTH)
def test_a_length_is_not_fixed(name):
    function = OF_A_LENGTH[name]
    for program in programs(function, torch.randn(2, 3, 10), dynamic=[2]):
        for x in (torch.randn(2, 3, 12), torch.randn(2, 3, 17)):
            assert_close(program(x), function(x))


@pytest.mark.parametrize("name", OF_A_LENGTH)
def test_without_the_package_it_decomposes_and_is_never_silently_wrong(name):
    function, example = OF_A_LENGTH[name], torch.randn(2, 3, 10)
    torch.export.save(export(Call(function), (example,), dynamic_shapes=(({2: Dim.DYNAMIC},),)), saved := io.BytesIO())
    with fakekernels.disabled():
        program = torch.export.load(saved).run_decompositions().module()
    assert_close(program(example), function(example))
    for x in (torch.randn(2, 3, 12), torch.randn(2, 3, 17)):
        with contextlib.suppress(RuntimeError):
            assert_close(program(x), function(x))


def test_one_patch_in_the_example_and_padding_to_whole_steps():
    def function(x):
        padded = padded_to_whole_steps(F.max_pool1d(padded_to_whole_steps(x), 3, 2))
        return F.unfold(padded[None], (3, 6), stride=6).relu() * 2

    program = export(Call(function), (torch.randn(2, 3, 10),), dynamic_shapes=(({2: Dim.DYNAMIC},),))
    for x in (torch.randn(2, 3, 11), torch.randn(2, 3, 40)):
        assert_close(program.module()(x), function(x))
    assert "Max" not in str(program.graph.output_node().args[0][0].meta["val"].shape)


def test_a_reshape_takes_an_input_in_another_layout():
    def function(x):
        return (x[..., 1:] * 2).reshape(6, -1)

    program = export(Call(function), (torch.randn(2, 3, 10),), dynamic_shapes=(({2: Dim.DYNAMIC},),))
    assert_close(program.module()(x := torch.randn(7, 3, 2).permute(2, 1, 0)), function(x))


def test_a_named_dim_is_still_told_that_its_example_is_too_small():
    def exported(length):
        dims = (({2: Dim("length", min=6, max=64)},),)
        return export(Call(lambda x: F.avg_pool1d(x, 6)), (torch.randn(2, 3, length),), dynamic_shapes=dims)

    assert exported(12).module()(torch.randn(2, 3, 30)).shape == (2, 3, 5)
    with pytest.raises(Exception, match="Constraints violated"):
        exported(10)


def of_a_crop(make):
    def function(x):
        y = cropped(x * 1)
        made = make(y)
        y.add_(1)
        return made * 1

    return function


WRITES = {
    "contiguous": of_a_crop(torch.Tensor.contiguous),
    "reshape": of_a_crop(lambda y: y.reshape(-1)),
    "flatten": of_a_crop(torch.flatten),
    "an operator": of_a_crop(torch.ops.aten.contiguous.default),
    "through the result": lambda x: ((y := cropped(x * 1)).contiguous()[0].zero_(), y * 1)[1],
    "one element": lambda x: ((y := cropped(x * 1)).contiguous()[0, 0, 0].zero_(), y * 1)[1],
    "one window": lambda x: ((y := windows(x)).contiguous().zero_(), y * 1)[1],
}


@pytest.mark.parametrize("example", [10, 12])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_never_tells_a_copy_from_eagers_alias(name, example):
    function = WRITES[name]
    for program in programs(function, torch.randn(2, 3, example), dynamic=[2]):
        for length in (10, 12, 17):
            x = torch.randn(2, 3, length)
            try:
                actual = program(x)
            except (AssertionError, RuntimeError) as error:
                assert length != example and ("Guard failed" in str(error) or "Expected input" in str(error))
            else:
                assert_close(actual, function(x))


def test_a_view_by_a_count_that_depends_on_data():
    def function(x):
        return x.transpose(0, 2).view(torch.div(x.shape[2], 2, rounding_mode="trunc"), 2, 3, 2).sum(1)

    for program in programs(function, torch.randn(2, 3, 10), dynamic=[2]):
        assert_close(program(x := torch.randn(2, 3, 14)), function(x))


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
