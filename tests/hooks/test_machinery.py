"""Torch's own machinery, which had been spared exact strides: subclasses, DTensor, forward mode and optimisers."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from functorch.compile import aot_function, aot_module, nop
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close

import fakekernels
from fakekernels.check.sweep.contexts.subject import Boxed, mesh_on
from tests.support import addressing, nhwc, on_fakes, swapped

BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def jagged(*sizes):
    return torch.nested.nested_tensor_from_jagged(torch.randn(9, *sizes), torch.tensor([0, 2, 5, 9]))


def test_a_jagged_tensor_in_a_static_fake_mode():
    x = jagged(8)
    assert addressing(on_fakes(lambda x: x.sin().values(), x)) == addressing(x.sin().values())


def test_a_returned_jagged_tensor_with_one_head():
    layer, x = torch.nn.Linear(4, 4), jagged(4)

    def split(x):
        return layer(x).unflatten(-1, (1, 4)).transpose(1, 2)

    results = [run(x).values() for run in (torch.compile(split, backend="aot_eager"), split)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(each.square().sum(), layer.weight) for each in results))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_returned_wrapper_subclass_with_a_size_1_dim(dynamic):
    def function(x):
        return (x.unsqueeze(1) * 2).transpose(0, 1).sin()

    x = Boxed(torch.randn(3, 4)).requires_grad_()
    results = [run(x) for run in (torch.compile(function, backend="aot_eager", dynamic=dynamic), function)]
    assert_close(*(each.held for each in results))
    assert_close(*(torch.autograd.grad(each.sum(), x)[0].held for each in results))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_tangent_in_another_layout_than_its_primal(backend, dynamic):
    def function(x, tangent):
        return torch.func.jvp(lambda x: F.logsigmoid(x.mT).view(-1), (x,), (tangent,))

    args = torch.randn(3, 4, 5), torch.randn(3, 4, 5)
    assert_close(torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)(*args), function(*args))


def test_so_may_a_batch_of_tangents_be():
    function, x = torch.func.jacfwd(lambda x: F.logsigmoid(x.mT)), torch.randn(3, 4)
    assert_close(aot_function(function, nop)(x), function(x))


@pytest.mark.parametrize("optimiser", [torch.optim.SparseAdam, torch.optim.Adagrad, torch.optim.SGD])
def test_an_optimiser_steps_on_a_fake_sparse_gradient(optimiser):
    def step():
        table = torch.nn.Embedding(10, 4, sparse=True)
        stepper = optimiser(table.parameters())
        table(torch.zeros(3, dtype=torch.int64)).sum().backward()
        stepper.step()
        return addressing([table.weight, list(stepper.state.values())])

    expected = step()
    with FakeTensorMode(shape_env=ShapeEnv()):
        assert step() == expected


def test_a_graph_over_a_bag_of_embeddings_may_be_retained():
    class Bag(torch.nn.EmbeddingBag):
        def forward(self, indices, offsets):
            return super().forward(indices, offsets).view(-1)

    bag, gradients = Bag(9, 8), []
    for run in (aot_module(bag, nop, dynamic=True), bag):
        loss = run(torch.arange(3), torch.arange(3)).sum()
        gradients.append([torch.autograd.grad(loss, bag.weight, retain_graph=True) for _ in range(2)])
    assert_close(*gradients)


@pytest.fixture(scope="module")
def mesh():
    yield mesh_on("cpu")
    mesh_on.cache_clear()
    dist.destroy_process_group()


def spread(mesh, x, placement):
    local = x.chunk(2, placement.dim)[0].clone() if placement.is_shard() else x
    return DTensor.from_local(local, mesh, [placement], shape=x.shape, stride=x.stride())


def shuffled(x):
    return F.channel_shuffle(x, 2)


def tokens(x):
    return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1)


# After each collective the shard is contiguous, as stock's strides say and the rule's do not.
GATHERED = {
    "for the call": (Shard(1), lambda x: tokens(shuffled(x))),
    "by the program": (Shard(0), lambda x: tokens(shuffled(x).redistribute(placements=[Replicate()]))),
    "further on": (Shard(0), lambda x: tokens((shuffled(x) * 2).redistribute(placements=[Shard(2)]).flip(2))),
    "for a later call": (Shard(0), lambda x: tokens(shuffled(x).flip(0))),
    "never, but in shards of one image": (Shard(0), lambda x: tokens(shuffled(x))),
    "summed": (Partial(), lambda x: tokens(shuffled(x).sin())),
}


@pytest.mark.parametrize("name", GATHERED)
def test_an_eager_dtensor_is_reshaped_after_a_collective_as_on_stock(name, mesh):
    placement, function = GATHERED[name]
    x = nhwc(2 if "one image" in name else 4, 4, 6, 6)
    with fakekernels.disabled():
        try:
            stock = function(spread(mesh, x, placement))
        except NotImplementedError as error:
            pytest.skip(str(error))
    result = function(spread(mesh, x, placement))
    assert (result.shape, result.placements) == (stock.shape, stock.placements)


CURED = {
    "contiguous": (lambda: swapped(4, 6), lambda x: F.logsigmoid(x).view(4, 2, 3).flatten(1)),
    "channels-last": (lambda: nhwc(4, 4, 6, 6), lambda x: shuffled(x).permute(0, 2, 3, 1).view(4, -1)),
    "copied": (lambda: nhwc(4, 4, 6, 6), lambda x: shuffled(x).contiguous().view(4, -1)),
}


@pytest.mark.parametrize("placement", [Replicate(), Shard(0)], ids=str)
@pytest.mark.parametrize("name", CURED)
def test_one_that_stays_in_place_has_the_layout_of_its_shard(name, placement, mesh):
    make, function = CURED[name]
    x = make()
    with fakekernels.disabled():
        if x.ndim == 4 and shuffled(spread(mesh, x, placement)).placements != (placement,):
            pytest.skip("this release gathers the input of channel_shuffle")
    expected = function(x).chunk(2)[0] if placement.is_shard() else function(x)
    assert_close(function(spread(mesh, x, placement)).to_local(), expected)


def test_so_has_a_gathered_one_if_the_kernel_takes_no_layout_from_its_input(mesh):
    assert F.logsigmoid(spread(mesh, swapped(4, 6), Partial())).view(-1).shape == (24,)
