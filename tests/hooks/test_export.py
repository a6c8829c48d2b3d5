"""An exported program does not rest on our rules: stock traces it again, and kernels with other layouts run it."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing import assert_close

import fakekernels
from tests.dispatch.test_guards import Call
from tests.support import addressing, aten, nhwc, swapped


def normalised(x):
    return F.batch_norm(x, x.new_zeros(3), x.new_ones(3))


def written_through_a_view(x):
    y = F.logsigmoid(x).contiguous()
    y.view(-1)[:4].zero_()
    return y


def under_autocast(x):
    with torch.autocast("cpu"):
        return F.logsigmoid(x @ x.new_ones(5, 5)).mT.log_softmax(0).contiguous().view(-1), normalised(
            x
        ).contiguous().view(-1)


def without_gradients(x):
    with torch.no_grad():
        y = F.logsigmoid(x)
    return y.contiguous().view(-1)


def after_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: F.logsigmoid(x), lambda x: F.logsigmoid(-x), (x,)).contiguous().view(-1)


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: F.logsigmoid(x).contiguous().view(-1), lambda x: x.flatten() * 2, (x,))


# The CPU makes each operator's result contiguous. Stock, like CUDA, keeps the input's order.
PROGRAMS = {
    "contiguous": lambda x: normalised(x).contiguous().view(2, -1),
    "reshape": lambda x: F.logsigmoid(x).reshape(2, -1),
    "view": lambda x: F.logsigmoid(x).view(-1),
    "further on": lambda x: (F.logsigmoid(x).relu() * 2)[1:].contiguous().view(-1),
    "asked for": lambda x: (y if (y := F.logsigmoid(x)).is_contiguous() else y.contiguous()).view(-1),
    "returned": lambda x: F.logsigmoid(x).contiguous(),
    "memory": lambda x: F.logsigmoid(x).contiguous().as_strided((4,), (2,)),
    "within a composite": lambda x: F.group_norm(F.logsigmoid(x), 3),
    "written to": written_through_a_view,
    "beside a write": lambda x: aten.rrelu_with_noise(x, x.clone()).contiguous().view(-1),
    "into an out tensor": lambda x: torch.frac(F.logsigmoid(x), out=x.new_empty(x.shape)).mT.contiguous().view(-1),
    "autocast": under_autocast,
    "no_grad": without_gradients,
    "after a branch": after_a_branch,
    "in a branch": in_a_branch,
}


def shipped(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


def keeping_order(x):
    return x.sigmoid().log(), x.exp()


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("way", ["plain", "strict", "symbolic", "functional"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_without_the_rules_and_on_other_kernels(name, way):
    function, x = PROGRAMS[name], swapped(2, 3, 5)
    dims = (({2: Dim.AUTO},),) if way == "symbolic" and name != "autocast" else None
    program = export(Call(function), (x,), strict=way == "strict", dynamic_shapes=dims)
    program = program.run_decompositions({}) if way == "functional" else program
    expected = function(x)
    with fakekernels.disabled():
        program = shipped(program) if name != "autocast" else program
        assert_close(program.run_decompositions().module()(x), expected)
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("log_sigmoid_forward", keeping_order, "CPU")
            result = program.module()(x)
    assert_close(result, expected)
    assert name != "returned" or result.is_contiguous()


def test_so_does_one_that_relies_on_another_order():
    def function(x):
        return F.channel_shuffle(x, 2).permute(0, 2, 3, 1).contiguous().view(2, -1), torch.fft.rfft(x, dim=1).abs()

    x = nhwc(2, 4, 3, 5)
    program = export(Call(function), (x,))
    with fakekernels.disabled():
        assert_close(shipped(program).run_decompositions().module()(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.logsigmoid(x).sin(),
        lambda x: F.logsigmoid(x).reshape(-1),
        lambda x: (x * 2).mT.contiguous().view(-1),
    ],
)
def test_where_nothing_relies_on_a_rule_the_graph_is_stocks(function):
    x = swapped(2, 3, 5)
    ours = export(Call(function), (x,))
    with fakekernels.disabled():
        assert ours.graph_module.code == export(Call(function), (x,)).graph_module.code
    assert addressing(ours.graph.output_node().args[0][0].meta["val"]) == addressing(function(x))


def test_a_layout_that_is_there_already_costs_no_copy():
    program = export(Call(PROGRAMS["contiguous"]), (swapped(2, 3, 5),))
    targets = [node.target for node in program.graph.nodes]
    assert (targets.count(aten.contiguous.default), targets.count(aten.clone.default)) == (1, 0)
