"""Run under the dry run, by test_programs.py: a training step in bfloat16, with the patch and on stock.

On a GPU, pytest runs this file as it is, and values are compared too.
"""

import functools
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

import fakekernels
from fakekernels import dry_cuda
from tests.support import addressing


class Llama(nn.Module):
    def __init__(self):
        from transformers import LlamaConfig, LlamaModel

        super().__init__()
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        sizes = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1}
        self.model = LlamaModel(LlamaConfig(**sizes, **heads, use_cache=False))

    def forward(self, tokens):
        return self.model(tokens)[0]


class ResNet(nn.Module):
    def __init__(self):
        from transformers import ResNetConfig, ResNetModel

        super().__init__()
        self.model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic"))

    def forward(self, images):
        return self.model(images)[1]


class UNet(nn.Module):
    """Its last upsampling has so few channels that stock takes the result for contiguous."""

    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = (
            nn.Conv2d(3, 8, 3, padding=1),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.Conv2d(16, 3, 1),
        )
        self.norm = nn.GroupNorm(2, 8)

    def forward(self, images):
        skip = self.down(images).relu()
        low = F.silu(self.norm(self.middle(F.max_pool2d(skip, 2))))
        joined = torch.cat([skip, F.interpolate(low, scale_factor=2, mode="nearest")], 1)
        return F.interpolate(self.up(joined), scale_factor=2, mode="bilinear")


def images():
    return torch.randn(2, 3, 32, 32, device="cuda").contiguous(memory_format=torch.channels_last)


MODELS = {
    "llama": lambda: (Llama().cuda(), torch.randint(256, (2, 32)).cuda()),
    "resnet": lambda: (ResNet().to("cuda", memory_format=torch.channels_last), images()),
    "u-net": lambda: (UNet().to("cuda", memory_format=torch.channels_last), images()),
}


def step(module, optimiser, x):
    with torch.autocast("cuda", torch.bfloat16):
        output = module(x)
    output.float().square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()
    return output.detach()


def trainer(name, wrap=lambda module: module):
    module, x = MODELS[name]()
    return functools.partial(step, wrap(module), torch.optim.AdamW(module.parameters(), fused=True), x)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])
def test_an_eager_step_has_no_finding(name, dynamic):
    report = fakekernels.crosscheck(trainer(name), (), dynamic=dynamic)
    assert report.ok, str(report)
    assert report.calls > 30


def test_stock_has_one():
    with fakekernels.disabled():
        report = fakekernels.crosscheck(trainer("u-net"), ())
    assert "aten.upsample_bilinear2d.default" in {finding.op for finding in report.findings}


def compiled_step(name):
    torch.compiler.reset()
    counters.clear()
    output, sources = run_and_get_code(trainer(name, torch.compile))
    code = "".join(sources)
    launches = sum(code.count(call) for call in (".run(", "extern_kernels.", " = torch.ops.aten."))
    return output, Counter(kernels=launches, graph_breaks=sum(counters["graph_break"].values()))


@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_step_has_eagers_layout_at_no_cost(name):
    output, costs = compiled_step(name)
    with fakekernels.disabled():
        stock_output, stock_costs = compiled_step(name)
    print(f"{name}: patched {dict(costs)}, stock {dict(stock_costs)}")
    # Compiled upsampling escapes autocast, on stock too, so eager is no standard for the dtype.
    assert output.dtype == stock_output.dtype
    assert addressing(output.float()) == addressing(trainer(name)().float())
    assert costs["kernels"] > 5
    assert costs <= stock_costs


@pytest.mark.skipif(dry_cuda.is_active(), reason="a dry run computes no values")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])
def test_compiled_results_and_gradients_are_eagers(name, dynamic):
    torch.manual_seed(0)
    module, x = MODELS[name]()

    def results(function):
        output = function(x)
        return output, torch.autograd.grad(output.sin().sum(), list(module.parameters()))

    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        compiled = results(torch.compile(module, dynamic=dynamic))
        torch.testing.assert_close(compiled, results(module), rtol=2e-3, atol=2e-3)
