"""Which decompositions are conformed, and at what price."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import fakekernels
from fakekernels.rules.results import Defer
from tests.dispatch.test_guards import Call
from tests.support import addressing, aten, nhwc, planted, swapped


def traced(op, decomposition, *args):
    return make_fx(lambda *args: op(*args), {op: decomposition}, tracing_mode="fake")(*args)


def copies(graph):
    return len(graph.graph.find_nodes(op="call_function", target=aten.clone.default))


def by_concatenation(x, shifts, dims):
    return torch.cat([x[-1:], x[:-1]])


@pytest.mark.parametrize("how", ["skipped", "deferred"])
def test_stocks_fake_is_no_authority(how):
    x = nhwc(3, 4, 2, 3)
    with planted("aten.roll.default", lambda *args: Defer("planted")):
        fakekernels.enable(skip="roll" if how == "skipped" else ())
        graph = make_fx(lambda x: x.roll(1, 0), {aten.roll.default: by_concatenation}, tracing_mode="fake")(x)
    assert addressing(graph(x)) == addressing(x.roll(1, 0))
    assert copies(graph) == 0


@pytest.mark.parametrize(
    "decomposition",
    [
        lambda x: (x * -1).contiguous(),
        lambda x: (x * -1).permute(1, 0, 2).contiguous().permute(1, 0, 2),
    ],
)
def test_a_decomposition_that_ends_in_a_copy_is_copied_once(decomposition):
    x = swapped(2, 3, 4)
    graph = traced(aten.neg.default, decomposition, x)
    assert copies(graph) == 1
    assert addressing(graph(x)) == addressing(-x)
    torch.testing.assert_close(graph(x), -x)
    values = {}

    class Keep(torch.fx.Interpreter):
        def run_node(self, node):
            values[node] = super().run_node(node)
            return values[node]

    Keep(graph).run(x)
    assert all(
        addressing(node.meta["val"]) == addressing(value) for node, value in values.items() if "val" in node.meta
    )


def test_a_copy_whose_source_changes_afterwards_stays():
    def decomposition(x):
        source = x * -1
        copy = source.contiguous()
        source.zero_()
        return copy

    x = swapped(2, 3, 4)
    torch.testing.assert_close(traced(aten.neg.default, decomposition, x)(x), -x)


def test_decomposed_attention_has_no_more_copies_than_on_stock():
    def attend(x):
        heads = x.view(2, 5, 3, 4).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).reshape(2, 5, 12)

    x = torch.randn(2, 5, 12)
    ours = torch.export.export(Call(attend), (x,)).run_decompositions()
    with fakekernels.disabled():
        stock = torch.export.export(Call(attend), (x,)).run_decompositions()
    assert copies(ours) <= copies(stock)
    torch.testing.assert_close(ours.module()(x), attend(x))


def test_a_decomposition_that_views_its_input_gets_a_contiguous_copy():
    x = swapped(2, 3, 4)
    graph = traced(aten.neg.default, lambda x: (x.view(-1) * -1).view(x.shape), x)
    assert addressing(graph(x)) == addressing(-x)
    torch.testing.assert_close(graph(x), -x)


def test_a_decomposition_that_refuses_a_layout_itself_is_not_tried_again():
    def decomposition(x):
        if not x.is_contiguous():
            raise ValueError("cannot view it")
        return x * -1

    with pytest.raises(ValueError, match="cannot view it"):
        traced(aten.neg.default, decomposition, swapped(2, 3, 4))


FRESH = {
    "one channel": lambda: (lambda x: F.interpolate(x, scale_factor=2), torch.randn(2, 6, 7, 1).permute(0, 3, 1, 2)),
    "few channels": lambda: (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), nhwc(2, 3, 4, 5)),
    "batch norm": lambda: (lambda x: F.batch_norm(x, None, None, training=True), nhwc(2, 3, 4, 6)[..., ::2]),
    "channel shuffle": lambda: (lambda x: F.channel_shuffle(x, 2), nhwc(2, 4, 3, 5)),
    "operand order": lambda: (lambda x: torch.copysign(x, torch.ones(2, 3, 4)), swapped(2, 3, 4)),
}


def written_later(function, x, shift):
    with torch.no_grad():
        y = function(x)
    y += shift
    return y


@pytest.mark.parametrize("name", FRESH)
def test_a_conformed_result_is_no_view(name):
    function, x = FRESH[name]()
    shift = torch.randn(1, requires_grad=True)
    expected = written_later(function, x, shift)
    torch.compiler.reset()
    whole = torch.compile(written_later, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(whole(function, x, shift), expected)
    compiled = torch.compile(function, backend="aot_eager_decomp_partition", fullgraph=True)
    decomposed = torch.export.export(Call(function), (x,)).run_decompositions().module()
    for run in (compiled, decomposed):
        torch.testing.assert_close(written_later(run, x, shift), expected)
        assert addressing(run(x)) == addressing(function(x))
