"""Programs that eager runs and that stock cannot trace, or traces wrongly."""

import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

from fakekernels.kernels import unbuilt
from tests.support import assert_compiles_to_eager, nhwc, on_fakes, swapped


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_exports(function, example, other, dims=None, decompose=False, strict=False):
    program = export(Function(function), (example,), dynamic_shapes=dims and (dims,), strict=strict)
    module = (program.run_decompositions() if decompose else program).module()
    for x in (example, other):
        torch.testing.assert_close(module(x), function(x))


def mean_of_entries(sparse):
    return sparse.values().sum() / sparse.values().shape[0]


def rebuilt(x):
    sparse = x.to_sparse()
    return x.new_zeros(x.shape).index_put(tuple(sparse.indices()), sparse.values() * 2)


SPARSE = {
    "coo": lambda x: mean_of_entries(x.to_sparse()),
    "dense dims": lambda x: mean_of_entries(x.to_sparse(1)),
    "csr": lambda x: mean_of_entries(x.to_sparse_csr()),
    "after an operator": lambda x: mean_of_entries((x.to_sparse() * 2).coalesce()),
    "indices": lambda x: x.sum() / x.to_sparse().indices().shape[1],
    "both": rebuilt,
}


@pytest.mark.parametrize("name", SPARSE)
def test_the_count_of_a_sparse_tensors_entries_is_not_baked_in(name):
    assert_exports(SPARSE[name], torch.ones(3, 4), torch.ones(3, 4).tril(-1))


@pytest.mark.parametrize("way", [{}, {"decompose": True}, {"strict": True}], ids=str)
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_nor_is_nnz(layout, way, monkeypatch):
    # With pytest's handlers on this log torch prints each graph, and its printer asks a block layout for strides.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])

    def function(x):
        blocks = (2, 2) if layout.startswith("b") else None
        return x.sum() + x.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)._nnz()

    assert_exports(function, torch.ones(4, 4), torch.ones(4, 4).tril(-1), **way)


def fused_sgd_step(x):
    weight = x.clone()
    flags = dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)
    torch._fused_sgd_([weight], [x * 2], [], weight_decay=0.0, momentum=0.0, lr=0.1, dampening=0.0, **flags)
    return weight


def first_observation(x):
    on, zero_point = x.new_ones(1, dtype=torch.int64), x.new_zeros(1, dtype=torch.int32)
    statistics = x.new_empty(0), x.new_empty(0), x.new_ones(1), zero_point
    return torch.fused_moving_avg_obs_fake_quant(x, on, on, *statistics, 0.01, -128, 127, 0, True, True)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("function", [SPARSE["coo"], fused_sgd_step, first_observation])
def test_what_breaks_the_graph_of_a_compile_still_exports(function, strict):
    assert_exports(function, torch.ones(3, 4), torch.ones(3, 4).tril(-1), strict=strict)


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_nor_is_that_of_a_sparse_input(layout, decompose):
    example, other = (x.to_sparse(layout=layout) for x in (torch.ones(3, 4), torch.rand(3, 4).tril()))
    assert_exports(mean_of_entries, example, other, decompose=decompose)


@pytest.mark.parametrize("name", ["logsumexp", "roll", "cummax"])
def test_a_decomposition_that_asks_about_an_unbacked_size_is_left_out(name):
    def function(x):
        rows = x[x[:, 0] > 0]
        return (rows.roll(1, 1) if name == "roll" else torch.utils._pytree.tree_leaves(getattr(rows, name)(1))[0]).sum()

    assert_exports(function, torch.randn(9, 4), -torch.rand(9, 4), decompose=True)


@pytest.mark.parametrize("kind", [nn.GRU, nn.RNN, nn.LSTM])
def test_a_recurrent_layer_exports_with_any_number_of_steps(kind):
    layer = kind(4, 6, 2, batch_first=True, bidirectional=True, dtype=torch.float64).eval()
    example, other = (torch.randn(2, steps, 4, dtype=torch.float64) for steps in (5, 8))
    assert_exports(layer, example, other, {1: Dim.DYNAMIC})


def test_unrolling_an_exported_layer_gives_no_wrong_values():
    layer, other = nn.GRU(4, 6).eval(), torch.randn(8, 2, 4)
    program = export(Function(layer), (example := torch.randn(5, 2, 4),), dynamic_shapes=({0: Dim.DYNAMIC},))
    module = program.run_decompositions().module()
    torch.testing.assert_close(module(example), layer(example))
    with pytest.raises((AssertionError, RuntimeError), match=r"\b5\b"):
        module(other)


@pytest.mark.slow
def test_an_lstm_trains_compiled_when_only_its_weights_need_gradients():
    layer, x = nn.LSTM(2, 3), torch.randn(2, 2, 2)
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = torch.compile(lambda x: layer(x)[0], fullgraph=True)(x)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight_hh_l0) for y in (compiled, layer(x)[0])))


@pytest.mark.slow
def test_inductor_compiles_what_eager_runs():
    convolution = nn.Conv2d(6, 10, 1, groups=2, bias=False).requires_grad_(False)

    def function(image, one, other, weight, *floats):
        codes = [torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize() for x in floats]
        codes += [torch.quantize_per_tensor(x, weight, weight.long(), torch.qint8).dequantize() for x in floats]
        return torch.matrix_exp(convolution(image.sinh())), torch.lerp(one, other, weight), codes

    masks = [torch.rand(2, 5) > 0.5 for _ in range(2)]
    assert_compiles_to_eager(
        function, torch.rand(2, 6, 5, 5), *masks, torch.tensor(0.25), swapped(3, 6), nhwc(2, 3, 4, 5)
    )


@pytest.mark.slow
def test_large_pooling_windows_over_transposed_images_give_eagers_gradients():
    def function(image, volume):
        return [
            F.max_pool2d(image.mT, 7, 2),
            F.max_pool2d(image.sin().mT.contiguous(), (6, 5), 2),
            F.adaptive_max_pool2d(image[..., :14].mT, 2),
            F.max_pool2d(image[0].mT.contiguous().unsqueeze(1), 6, 3),
            F.max_pool3d(volume.permute(0, 1, 4, 2, 3), 3, 2),
        ]

    inputs = [torch.randn(sizes, requires_grad=True) for sizes in ((2, 3, 14, 15), (2, 2, 6, 6, 5))]
    assert_compiles_to_eager(function, *inputs)


@pytest.mark.slow
def test_calls_that_inductors_own_code_refuses_or_lays_out_otherwise():
    aten, indices, offsets = torch.ops.aten, torch.tensor([0, 1, 2, 3, 4, 0]), torch.tensor([0, 2, 6])

    def function(image, weight, noise, target, one):
        return [
            F.avg_pool2d(image, 3, 1, [1]),
            aten._embedding_bag_forward_only(weight, indices, offsets, False, 0, False, None, True)[1].float() * 0,
            aten.rrelu_with_noise(weight, noise),
            F.rrelu(image.mT).view(-1),
            aten.nll_loss2d_backward(one, image.detach(), target, None, 2, -100, one),
            noise,
        ]

    image, target = torch.randn(2, 3, 4, 5, requires_grad=True), torch.randint(3, (2, 5, 4)).mT
    assert_compiles_to_eager(function, image, torch.randn(4, 5).t(), torch.randn(5, 4), target, torch.ones(()))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", unbuilt.DTYPES)
@pytest.mark.parametrize(
    "op", [torch.add, torch.mul, torch.maximum, torch.eq, torch.bitwise_and], ids=lambda op: op.__name__
)
def test_a_dtype_without_a_kernel_is_refused(op, dtype):
    def is_unbuilt(run, words):
        try:
            run(op, x := torch.ones(4).to(getattr(torch, dtype)), x.clone())
        except (RuntimeError, TypeError) as error:
            return words in str(error)
        return False

    assert is_unbuilt(on_fakes, "not built for") == is_unbuilt(lambda op, *args: op(*args), "not implemented for '")


def test_export_takes_a_dtype_that_only_this_device_lacks():
    assert export(Function(lambda x: x + x), (torch.ones(3).to(torch.uint32),)).graph


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])
def test_average_pooling_beyond_the_padding_gives_eagers_gradients(dynamic):
    def function(image, volume):
        return F.avg_pool2d(image, 3, 2, 1, ceil_mode=True), F.avg_pool3d(volume, 2, ceil_mode=True)

    inputs = (torch.randn(sizes, requires_grad=True) for sizes in ((2, 6, 4), (2, 4, 5, 6)))
    assert_compiles_to_eager(function, *inputs, dynamic=dynamic)


@pytest.mark.slow
def test_a_decomposed_product_may_have_a_stride_that_is_symbolic_and_1():
    def function(x):
        rows = F.max_pool2d(x, 2, 1).diagonal(0, -1, 1).mT
        return rows @ rows.mT

    assert_compiles_to_eager(function, torch.randn(3, 1, 4, 4), dynamic=True)
