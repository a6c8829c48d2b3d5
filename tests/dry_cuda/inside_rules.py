"""CUDA's rules against its host code, on calls that the samples seldom reach. Run dry, by test_programs.py."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

import fakekernels  # noqa: F401

aten = torch.ops.aten
efficient = aten._scaled_dot_product_efficient_attention
REFUSED = "refused"


def zeros(*sizes, dtype=torch.float32):
    return torch.zeros(sizes, dtype=dtype, device="cuda")


def outcome(function, args):
    try:
        results = tree_leaves(function(*args))
    except RuntimeError:
        return REFUSED
    return [x if x is None else (x.device, x.dtype, x.shape, x.stride()) for x in results]


def real_and_fake(function, *args):
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    real, fakes = outcome(function, args), tree_map_only(torch.Tensor, mode.from_tensor, args)
    with mode:
        return real, outcome(function, fakes)


def padded(sizes, dtype, rng=None):
    """Its rows are aligned, unless `rng` moves the offset or one stride."""
    strides = list(torch.empty(*sizes[:-1], -(-sizes[-1] // 8) * 8, device="meta").stride())
    offset = 0
    if rng and (dim := rng.randrange(len(sizes))) < len(sizes) - 1:
        strides[dim] += rng.choice([1, 2, 4])
    elif rng:
        offset = rng.choice([1, 2, 4])
    return zeros(2000, dtype=dtype).as_strided(sizes, strides, offset)


def attend(query, key, value, bias, *_):
    return efficient(query, key, value, bias, True)


def attend_backward(query, key, value, bias, out, grad, logsumexp, seed):
    wanted = [True, True, True, bias is not None]
    return aten._scaled_dot_product_efficient_attention_backward(
        grad, query, key, value, bias, out, logsumexp, seed, seed, 0.0, wanted
    )


@pytest.mark.parametrize("function", [attend, attend_backward])
def test_efficient_attention_refuses_the_misaligned_operands_that_its_kernel_does(function):
    rng, refusals = Random(0), 0
    for _ in range(400):
        dtype, odd = rng.choice([torch.float32, torch.float16]), rng.randrange(7)
        batch, heads, rows, columns = (rng.randint(1, 3) for _ in range(4))
        inner = [(rows, 8), (columns, 8), (columns, 8), (rows, columns), (rows, 8), (rows, 8), (32,)]
        operands = [
            padded((batch, heads, *sizes), dtype if len(sizes) == 2 else torch.float32, rng if at == odd else None)
            for at, sizes in enumerate(inner)
        ]
        operands[3] = operands[3] if odd == 3 else None
        real, fake = real_and_fake(function, *operands, torch.tensor(0))
        assert (real == REFUSED) == (fake == REFUSED), (dtype, operands[odd].shape, operands[odd].stride(), odd)
        refusals += real == REFUSED
    assert 50 < refusals < 350


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_the_seeds_lie_where_eager_has_them_but_on_cuda_in_a_trace(dropout):
    def function(x):
        return efficient(x, x, x, None, True, dropout)

    x = zeros(2, 4, 5, 8)
    real, fake = real_and_fake(function, x)
    assert real == fake
    values = tree_leaves([node.meta.get("val", []) for node in make_fx(function, tracing_mode="fake")(x).graph.nodes])
    assert {each.device.type for each in values} == {"cuda"}


def bag_gradient(grad, indices):
    return aten._embedding_bag_dense_backward(grad, indices, indices, indices[:3], grad.long(), 5, False, 2, None)


def unscale(x):
    return aten._amp_foreach_non_finite_check_and_unscale_([x], zeros(1), zeros(1))


CALLS = {
    "embedding of no rows": lambda: (F.embedding, zeros(5, 5, dtype=torch.int64), zeros(0, 4)),
    "index_select of no rows": lambda: (torch.index_select, zeros(4, 0), 1, zeros(17, dtype=torch.int64)),
    "index_add to no rows": lambda: (torch.index_add, zeros(0, 4), 0, zeros(3, dtype=torch.int64), zeros(3, 4)),
    "addcmul of bytes": lambda: (lambda x: x.addcmul(x, x, value=-1.5), zeros(3, dtype=torch.uint8)),
    "bag gradient": lambda: (bag_gradient, zeros(3, 4, dtype=torch.bfloat16), zeros(6, dtype=torch.int64)),
    "unscaling": lambda: (unscale, zeros(3, dtype=torch.bfloat16)),
    "no groups": lambda: (
        aten._grouped_mm,
        zeros(8, 16, dtype=torch.bfloat16),
        zeros(8, 16, dtype=torch.bfloat16).T,
        zeros(0, dtype=torch.int32),
    ),
    "unique of no bools": lambda: (aten._unique2, zeros(2, 0, dtype=torch.bool)),
    "inverse of unique bools": lambda: (lambda x: aten._unique2(x)[1], zeros(2, 3, dtype=torch.bool)),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_fake_fares_as_the_host_code(name):
    real, fake = real_and_fake(*CALLS[name]())
    assert real == fake


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"bias": False, "proj_size": 3}], ids=str)
def test_weights_outside_a_buffer_are_copied_into_one(options):
    layer = nn.LSTM(4, 6, 2, **options)
    weights, width = [each.detach().cuda() for each in layer.parameters()], layer.proj_size or 6

    def buffer(x, weights, hx, cx):
        settings = 2, 6, layer.proj_size, 2, False, 0.0, False, False, [], None
        return aten._cudnn_rnn(x, weights, len(weights) // 2, None, hx, cx, *settings)[4]

    real, fake = real_and_fake(buffer, zeros(5, 3, 4), weights, zeros(2, 3, width), zeros(2, 3, 6))
    assert real == fake != REFUSED
