import math

import pytest
import torch
import torch.nn.functional as F

import fakekernels
from tests.kernels.examples import EXAMPLES
from tests.support import aten, metadata, on_fakes


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])
def test_fakes_match_in_every_layout(name, dynamic):
    function, *args = EXAMPLES[name]()
    report = fakekernels.crosscheck(function, args, dynamic=dynamic)
    assert report.ok, str(report)
    assert report.calls > 1


def outcome(function, *args):
    try:
        return metadata(function(*args))
    except Exception as error:
        return type(error)


FILLS = {
    "masked_fill": lambda x, number: x.masked_fill(x > 0, number),
    "full": lambda x, number: torch.full((2,), number, dtype=x.dtype),
    "pad": lambda x, number: F.pad(x, (1, 1), value=number),
    "linspace": lambda x, number: torch.linspace(0, number, 3, dtype=x.dtype),
    "histc": lambda x, number: torch.histc(x.float(), 3, 0, number),
}


@pytest.mark.parametrize("name", FILLS)
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float16, torch.float32])
@pytest.mark.parametrize("number", [math.inf, -math.inf, math.nan, 1e30, 3.0])
def test_extreme_numbers_get_eagers_outcome(name, dtype, number):
    x = torch.ones(3, dtype=dtype)
    assert outcome(on_fakes, FILLS[name], x, number) == outcome(FILLS[name], x, number)


@pytest.mark.parametrize("scale", [math.inf, math.nan, -1.0])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_extreme_scales_get_eagers_outcome(scale, mode):
    def interpolate(x):
        return F.interpolate(x, scale_factor=scale, mode=mode)

    def traced(x):
        with torch._dispatch.python.enable_python_dispatcher():
            return interpolate(x)

    x = torch.ones(1, 2, 3, 3)
    outcomes = {outcome(on_fakes, interpolate, x), outcome(on_fakes, traced, x), outcome(interpolate, x)}
    assert outcomes == {RuntimeError}


REFUSED = {
    "index_put of misfit values": (lambda x, at: x.index_put((at,), x[:3]), torch.randn(5, 3), torch.tensor([0, 4])),
    "convolution of mixed dtypes": (F.conv2d, torch.randn(1, 2, 4, 4), torch.randn(3, 2, 2, 2).double()),
    "convolution with too wide a kernel": (F.conv2d, torch.randn(1, 2, 4, 4), torch.randn(3, 2, 5, 5)),
    "attention of three dims": (aten._scaled_dot_product_flash_attention_for_cpu, *[torch.randn(2, 3, 4)] * 3),
    "in-place into an expanded tensor": (lambda x: x.expand(3, 2).add_(1), torch.randn(2)),
    "in-place that would grow": (lambda x, y: x.mul_(y), torch.randn(2), torch.randn(3, 2)),
    "maximum of nothing": (torch.max, torch.randn(0)),
    "float index": (lambda x: x.index_select(0, x), torch.zeros(3)),
    "softmax of integers": (lambda x: x.softmax(0), torch.ones(3, dtype=torch.int64)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_fakes_refuse_what_eager_refuses(name):
    function, *args = REFUSED[name]
    with pytest.raises(RuntimeError):
        function(*args)
    with pytest.raises(RuntimeError, match=r"^(aten\.\w+\.\w+): .* \(refused by fakekernels; FAKEKERNELS_SKIP=\1 "):
        on_fakes(function, *args)


def test_the_first_per_channel_step_resizes_the_statistics():
    def step(x, on, *statistics):
        torch.fused_moving_avg_obs_fake_quant(x, on, on, *statistics, 0.01, -128, 127, 0, True, True)
        return statistics

    def arguments():
        return torch.randn(8, 3), torch.tensor([1]), torch.empty(0), torch.empty(0), torch.ones(1), torch.zeros(1).int()

    for _ in range(2):  # The second time, the dispatch cache must not answer.
        assert metadata(on_fakes(step, *arguments())) == metadata(step(*arguments()))
