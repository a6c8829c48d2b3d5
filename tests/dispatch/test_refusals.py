"""Whom a refusal binds, and that an answer given to one caller does not reach another."""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import fakekernels
from tests.dispatch.test_guards import Call
from tests.support import aten, on_fakes

HALF = torch.bfloat16
NO_CPU_KERNEL = {
    "pooling": (lambda x: F.avg_pool3d(x, 2), torch.ones(1, 2, 4, 4, 4, dtype=HALF)),
    "antialiasing": (lambda x: aten._upsample_bilinear2d_aa(x, [2, 2], False), torch.ones(1, 2, 4, 4, dtype=HALF)),
    "fft": (lambda x: aten._fft_r2c(x, [0], 0, True), torch.ones(8, dtype=torch.float16)),
    "softmax into float": (lambda x: aten._softmax(x, 0, True), torch.ones(8, dtype=torch.float16)),
    "LU without pivoting": (lambda x: torch.linalg.lu(x, pivot=False)[1], torch.eye(3)),
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", NO_CPU_KERNEL)
def test_export_takes_what_only_the_cpu_lacks(name, strict):
    function, x = NO_CPU_KERNEL[name]
    with pytest.raises((RuntimeError, TypeError)):
        function(x)
    program = torch.export.export(Call(function), (x,), strict=strict).run_decompositions()
    assert program.graph.output_node().args[0][0].meta["val"].numel()
    with pytest.raises((RuntimeError, TypeError), match="refused by fakekernels"):
        on_fakes(function, x)


def test_export_still_refuses_what_no_device_takes():
    x, at = torch.ones(5, 3), torch.tensor([0, 4])
    with pytest.raises(RuntimeError, match="refused by fakekernels"):
        torch.export.export(Call(lambda x, at: x.index_put((at,), x[:3])), (x, at))


def test_a_refusal_says_how_to_skip_its_rule(monkeypatch):
    function, x = NO_CPU_KERNEL["pooling"]
    with pytest.raises(RuntimeError) as refusal:
        on_fakes(function, x)
    monkeypatch.setenv("FAKEKERNELS_SKIP", str(refusal.value).partition("FAKEKERNELS_SKIP=")[2].split()[0])
    fakekernels.enable()
    assert on_fakes(function, x).shape == (1, 2, 2, 2, 2)


@pytest.mark.parametrize("inference", [False, True], ids=["directly", "within a composite"])
def test_an_answer_to_a_decomposition_is_not_cached_for_the_user(inference):
    def pool(x):
        return aten.avg_pool1d(x, [2]) if inference else aten.avg_pool2d(x, [2, 2])

    with torch.inference_mode(inference), FakeTensorMode():
        x = torch.ones(2, 4, 4, dtype=torch.int32)
        lenient = make_fx(torch.neg, {aten.neg.default: pool})
        lenient(x)
        for attempt in (lambda: pool(x), lambda: make_fx(pool)(x)):
            with pytest.raises(RuntimeError, match="refused by fakekernels"):
                attempt()


@pytest.mark.slow
def test_a_pass_of_inductor_may_make_a_call_that_the_user_may_not():
    function, x = NO_CPU_KERNEL["pooling"]
    shapes = []

    def custom_pass(graph):
        shapes.append(on_fakes(function, x).shape)

    with torch._inductor.config.patch(post_grad_custom_pre_pass=custom_pass, force_disable_caches=True):
        torch.compile(lambda x: x.t())(torch.ones(2, 3))
    assert shapes == [(1, 2, 2, 2, 2)]
    with pytest.raises(RuntimeError, match="refused by fakekernels"):
        on_fakes(function, x)
