"""Outside what a rule models, stock answers; within it, a rule costs no guard and no freedom."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.two_tensor import TwoTensor

import fakekernels
from fakekernels.check.inputs.variants import vary
from fakekernels.check.model.calls import Outcome
from fakekernels.check.runners.capture import Capture, run_backward
from fakekernels.check.runners.fake import run_fake
from fakekernels.kernels.catalogue import rules_of
from tests.kernels.examples import EXAMPLES
from tests.support import metadata, nhwc, on_fakes, swapped


@pytest.fixture(scope="module")
def calls():
    """The ruled calls that the examples make, as given and in two dense layouts."""
    with Capture("examples", rules_of) as capture:
        for build in EXAMPLES.values():
            function, *args = build()
            run_backward(function(*args), args)
    rng, given = Random(0), [case.call for case in capture.cases.values()]
    assert len(given) > 80
    return given + [vary(call, variant, rng) for call in given for variant in ("permuted", "channels-last")]


def both_ways(function, items):
    ours = list(map(function, items))
    with fakekernels.disabled():
        return ours, list(map(function, items))


@pytest.mark.parametrize("device", ["xpu:0", "mps:0", "meta"])
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])
def test_other_devices_get_stocks_answer(calls, device, dynamic):
    def answer(call):
        moved = call.with_tensors(meta._replace(device=device) for meta in call.tensors)
        outcome = run_fake(moved, Outcome(), dynamic=dynamic)
        return call.op, outcome.outputs, outcome.error and outcome.error.type

    ours, stock = both_ways(answer, [call for call in calls if call.tensors][:: 3 if dynamic else 1])
    assert ours == stock


def test_sparse_nested_and_subclass_calls_get_stocks_answer():
    def describe(build):
        try:
            result = on_fakes(torch.clone, build(), static=False)
        except RuntimeError as error:  # The C++ fake mode takes no nested tensors.
            return str(error)
        return type(result), result.layout, result.dtype, result.ndim

    builders = [
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged),
        lambda: TwoTensor(swapped(3, 4), swapped(3, 4)),
    ]
    ours, stock = both_ways(describe, builders)
    assert ours == stock
    assert len(set(ours)) == len(builders)


def test_other_sizes_cause_no_recompile():
    def function(x):
        padded = F.pad(F.batch_norm(x, None, None, training=True).relu(), (1, 1, 1, 1), "replicate")
        return torch.fft.rfft(F.layer_norm(padded, padded.shape[-1:]), dim=2).abs().sum(1)

    counter = CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for x in (nhwc(2, 3, 4, 5), nhwc(7, 6, 9, 4), nhwc(3, 3, 12, 12)):
        torch.testing.assert_close(compiled(x), function(x))
    assert counter.frame_count == 1


UNBACKED = {
    "pointwise": lambda x: torch.copysign(x, x[:, :1]).relu().clone(),
    "norms": lambda x: F.layer_norm(x, [4]).softmax(1),
    "fft": lambda x: torch.view_as_real(torch.fft.rfft(x, dim=1)),
    "svd": lambda x: torch.linalg.svd(x.unsqueeze(2), full_matrices=False)[0],
    "views": lambda x: x.view(-1, 2, 2).transpose(1, 2).unsqueeze(1).expand(-1, 3, 2, 2)[:, 1:],
    "products": lambda x: torch.cat([x, x]) @ x.new_ones(4, 3),
    "padding": lambda x: F.pad(x, (1, 2)).sum(1),
    "indexing": lambda x: x[:, x.new_zeros(2, dtype=torch.int64)].sort(1)[0],
}


@pytest.mark.parametrize("name", UNBACKED)
def test_sizes_that_depend_on_data_stay_free(name):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    with mode:
        rows = torch.empty(9).nonzero().shape[0]
        result = UNBACKED[name](torch.empty(rows, 4))
    real = UNBACKED[name](torch.rand(7, 4))
    values = [
        each if type(each) is int else int(each.node.expr.subs(rows.node.expr, 7))
        for each in (*result.shape, *result.stride())
    ]
    assert isinstance(result.shape[0], torch.SymInt)
    assert values == [*real.shape, *real.stride()]


def test_a_size_of_one_stays_free_where_export_asks_for_that():
    class Module(torch.nn.Module):
        def forward(self, x):
            return (x.view(-1, 2, 2).relu() + x.new_ones(2)).transpose(0, 1).sum(0)

    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        program = torch.export.export(Module(), (torch.randn(1, 4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    x = torch.randn(5, 4)
    torch.testing.assert_close(program.module()(x), Module()(x))


def test_constants_still_propagate():
    with FakeTensorMode():
        assert (torch.tensor(3) * 2).view(1).t()[0].item() == 6


def test_views_still_alias():
    def views(x):
        return x, [x.t(), x.view(-1), x[1:], x[0], x.expand(2, 3, 4), x.unsqueeze(0)]

    for static in (True, False):
        base, results = on_fakes(views, torch.randn(3, 4), static=static)
        assert all(each._base is base and torch._C._is_alias_of(each, base) for each in results)
        assert metadata(results) == metadata(views(torch.randn(3, 4))[1])
