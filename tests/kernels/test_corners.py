"""Calls that seeded checks reach only rarely. The real kernel gives the expected outcome, on every torch release."""

import itertools

import pytest
import torch

from fakekernels.versions import TORCH
from tests.support import IN_CPP_MODE, aten, metadata, on_fakes

ones = torch.ones
BFLOAT, LONG = torch.bfloat16, torch.int64


def strided(sizes, strides, dtype=torch.float32):
    return torch.empty_strided(sizes, strides, dtype=dtype).fill_(1)


def assert_same_outcome(function, *args):
    def outcome(run, *leading, **options):
        try:
            return metadata(run(*leading, *args, **options))
        except (RuntimeError, IndexError, TypeError):
            return "refused"

    static, symbolic = outcome(on_fakes, function), outcome(on_fakes, function, static=False)
    assert static == symbolic == outcome(function)


@pytest.mark.parametrize("dtype", [torch.float16, BFLOAT])
@pytest.mark.parametrize("name", ["add", "mul", "div", "pow", "eq", "logaddexp", "logical_xor"])
def test_a_half_tensor_with_a_complex_scalar(name, dtype, request):
    if IN_CPP_MODE and (name == "div" or (name in ("add", "mul") and dtype == BFLOAT)):
        request.applymarker(pytest.mark.xfail(strict=True, reason="the C++ fake mode accepts it before asking a rule"))
    assert_same_outcome(lambda x, z: getattr(torch, name)(x, z.sum()), ones(3, dtype=dtype), ones(2).cfloat())


def into_nothing(op, dtype):
    return lambda *args: op(*args, out=args[0].new_empty(0, dtype=dtype))


CORNERS = {
    "complex halves into out": (
        into_nothing(torch.complex, torch.complex32),
        *[strided((3, 4), (1, 3), torch.float16)] * 2,
    ),
    "eigenvalues into an offset": (lambda x, out: torch.linalg.eigvals(x, out=out[1:1]), ones(3, 3), ones(9).cfloat()),
    "one value under a mask without dims": (lambda x, mask: x.index_put([mask], x[0, 0]), ones(3, 3), ones(()).bool()),
    "a row under a mask without dims": (lambda x, mask: x.index_put([mask], x[0]), ones(3, 3), ones(()).bool()),
    "half products of single elements": (
        lambda x, at: x.index_reduce(0, at, x[:2], "prod"),
        ones(3, 1).half(),
        torch.zeros(2, dtype=LONG),
    ),
    "integers scaled by a float, without a matrix": (
        lambda x: torch.addmv(x, x.new_ones(5, 0), x.new_ones(0), beta=0.5),
        ones(5, dtype=LONG),
    ),
    "integers scaled by a float, without a batch": (
        lambda x: torch.addbmm(x, x.new_ones(0, 0, 0), x.new_ones(0, 0, 3), beta=0.5),
        ones(1, dtype=LONG),
    ),
    "an empty channels-last batch": (
        lambda x, weight: torch.conv2d(x, weight, padding=1),
        strided((0, 4, 5, 5), (100, 1, 20, 4)),
        ones(4, 4, 3, 3),
    ),
    "reflecting away a dim": (lambda x: aten.reflection_pad2d(x, [-2, -2, 0, 0]), ones(2, 2, 4, 4)),
    "replicating away a dim": (lambda x: aten.replication_pad2d(x, [-2, -2, 0, 0]), ones(2, 2, 4, 4)),
    "pooling no channels": (lambda x: aten.adaptive_max_pool2d(x, [1, 4]), ones(0, 2, 7)),
    "one interleaved byte image": (
        lambda x: aten.upsample_bilinear2d(x, [3, 3], True),
        ones(4, 4, 3, dtype=torch.uint8).permute(2, 0, 1).unsqueeze(0),
    ),
    "a positive weight that outgrows the logits": (
        lambda x, target: aten.binary_cross_entropy_with_logits(x, target, None, x, 0),
        ones(5),
        ones(5, 5),
    ),
    "the weight gradient of a bilinear layer, for one sample": (
        lambda x, grad, y: aten._trilinear(x, grad, y, [1, 3], [2, 3], [1, 2], [0]),
        ones(1, 3),
        ones(1, 4),
        ones(1, 5),
    ),
    "a diagonal beyond the matrix": (lambda x: x.diagonal(-7, -2, -1), ones(3, 5, 5)),
    "squeezing a dim twice": (lambda x: x.squeeze([1, 1]), ones(5, 1, 3)),
    "resizing to no dims": (lambda x, template: x.clone().resize_as_(template), ones(5, 4), ones(())),
    "a strided copy beyond the storage": (lambda x: torch.as_strided_copy(x, [2, 2], [1, 2], 3), ones(6)),
    "a scatter beyond the tensor's own elements": (
        lambda x, source: torch.as_strided_scatter(x[:1], source, [2, 2], [2, 1]),
        ones(6),
        ones(2, 2),
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_rare_call_gets_eagers_outcome(name):
    assert_same_outcome(*CORNERS[name])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, BFLOAT])
@pytest.mark.parametrize("transposed", [False, True])
def test_channels_last_convolutions_with_size_1_dims(dtype, transposed):
    def both_ways(x, weight, groups):
        window = [1, 1], [0, 0], [1, 1], transposed, [0, 0], groups
        result = aten.convolution(x, weight, None, *window)
        return result, aten.convolution_backward(result, x, weight, None, *window, [True, True, False])

    for groups, depth, extent, width in itertools.product((1, 2), (1, 2), (1, 3), (1, 2)):
        x = ones(2, extent, extent, groups * depth, dtype=dtype).permute(0, 3, 1, 2)
        weight = ones(groups * depth, depth, width, width, dtype=dtype)
        assert_same_outcome(both_ways, x, weight, groups)


def test_is_set_to_knows_which_fakes_share_memory():
    def answers(x):
        return [x.is_set_to(other) for other in (x.detach(), x.clone(), x.t(), x[1:])]

    x = ones(3, 4)
    assert on_fakes(answers, x) == on_fakes(answers, x, static=False) == answers(x) == [True, False, False, False]


@pytest.mark.parametrize("dtypes", itertools.product([torch.float32, BFLOAT, LONG], repeat=3), ids=str)
def test_the_gradient_of_a_huber_loss_of_mixed_dtypes(dtypes):
    assert_same_outcome(lambda *xs: aten.huber_loss_backward(*xs, 0, 1.0), *(ones(3, dtype=each) for each in dtypes))


@pytest.mark.parametrize(
    ("since", "op", "shapes", "options"),
    [
        ((2, 11), aten._adaptive_avg_pool2d_backward, [(1, 3, 6, 6), (3, 4, 4)], ()),
        ((2, 14), aten.replication_pad1d_backward, [(3, 4), (2, 3)], ([0, 1],)),
        ((2, 14), aten.grid_sampler_2d_backward, [(2, 3, 5, 7), (2, 3, 5, 5), (2, 5, 6, 2)], (0, 1, False, [True] * 2)),
        ((2, 15), aten.reflection_pad2d_backward, [(3, 4, 5), (2, 3, 3)], ([0, 2, 0, 1],)),
        ((2, 15), aten.avg_pool2d_backward, [(3, 2, 1, 1), (2, 2, 3, 3)], ([3], [3], [0], False, True, None)),
    ],
)
def test_a_gradient_of_other_sizes_is_refused_where_the_kernel_checks_it(since, op, shapes, options):
    if since > TORCH:
        pytest.skip("this release's kernel trusts the gradient, and may corrupt memory")
    args = *map(ones, shapes), *options
    with pytest.raises((RuntimeError, ValueError)):
        op(*args)
    with pytest.raises(RuntimeError, match="refused by fakekernels"):
        on_fakes(op, *args)
