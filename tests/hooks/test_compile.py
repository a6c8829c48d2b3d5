"""Programs that work in eager and fail under torch.compile on stock torch."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.utils import run_and_get_code

import fakekernels
from tests.support import assert_compiles_to_eager, nhwc, output_of, swapped

pytestmark = pytest.mark.slow


def complex_(*sizes):
    return torch.randn(*sizes, dtype=torch.complex64)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval().requires_grad_(False)
    return lambda x: layer(x)


def ctc(x, labels, steps, lengths):
    return F.ctc_loss(x.log_softmax(2), labels, steps, lengths)


PROGRAMS = {
    "fft of overlapping windows": lambda: (lambda x: torch.fft.rfft(x.unfold(1, 4, 1), dim=0).abs(), torch.randn(6, 7)),
    "fft after a convolution": lambda: (
        lambda x, weight: torch.fft.ifft(F.conv2d(x, weight), n=12).real.tanh(),
        torch.randn(2, 3, 8, 8, requires_grad=True),
        torch.randn(32, 3, 3, 3) / 9,
    ),
    "conjugated solution": lambda: (
        lambda a, b: torch.linalg.solve(a, b, left=False).imag + 1,
        complex_(4, 4),
        complex_(3, 4),
    ),
    "lstsq": lambda: (lambda a, b: torch.linalg.lstsq(a, b).solution, torch.randn(6, 3), torch.randn(6, 2)),
    "padding backward": lambda: (lambda x: F.pad(x, (2, 1, 1, 0), "replicate"), nhwc(2, 4, 3, 5).requires_grad_()),
    "view of a batch norm": lambda: (
        lambda x: F.batch_norm(x, None, None, training=True).view(4, -1),
        swapped(4, 3, 6),
    ),
    "channel shuffle": lambda: (lambda x: F.channel_shuffle(x, 2), nhwc(2, 8, 3, 5)),
    "operand order": lambda: (torch.copysign, swapped(5, 6), torch.randn(5, 6)),
    "strides of size-1 dims": lambda: (
        lambda x: F.interpolate(x.permute(0, 3, 1, 2).reciprocal(), scale_factor=3, mode="bilinear").view(-1),
        torch.rand(1, 1, 1, 20) + 1,
    ),
    "put": lambda: (torch.put, swapped(5, 6), torch.tensor([2, 17]), torch.randn(2)),
    "ldexp promotes": lambda: (torch.ldexp, torch.randn(5).bfloat16(), torch.rand(5)),
    "encoder layer": lambda: (encoder(), swapped(2, 7, 16)),
    "nansum of all": lambda: (lambda x: torch.nansum(x, dim=[]), torch.randn(3, 4)),
    "ctc with tensor lengths": lambda: (
        ctc,
        torch.randn(7, 2, 5),
        torch.randint(1, 5, (2, 3)),
        torch.tensor([7, 6]),
        torch.tensor([3, 2]),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_graph_gives_eagers_layout_and_values(name):
    assert_compiles_to_eager(*PROGRAMS[name](), fullgraph=True)


def test_operators_that_had_no_symbolic_fake():
    def function(x, at, buffer):
        return *torch.geqrf(x), torch.gather(x, 1, at, out=buffer)

    assert_compiles_to_eager(
        function, torch.randn(6, 4), torch.randint(4, (6, 3)), torch.zeros(6, 3), dynamic=True, fullgraph=True
    )


@pytest.mark.parametrize("channels_seen", [0, 8], ids=["first step", "later step"])
def test_the_fused_observer_updates_its_statistics(channels_seen):
    def step(x, on, *statistics):
        result = torch.fused_moving_avg_obs_fake_quant(x, on, on, *statistics, 0.1, -128, 127, 0, True, False)
        return result, *(each.float() + 1 for each in statistics)

    known = max(channels_seen, 1)
    statistics = (
        -torch.ones(channels_seen),
        torch.ones(channels_seen),
        torch.ones(known),
        torch.zeros(known, dtype=torch.int32),
    )
    assert_compiles_to_eager(step, swapped(8, 3), torch.tensor([1]), *statistics, fullgraph=channels_seen > 0)


def fused_sgd_step(weight, grad):
    options = {"weight_decay": 0.0, "momentum": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
    torch._fused_sgd_([weight], [grad], [], lr=0.1, is_first_step=False, **options)
    return weight * 2


def test_an_operator_that_inductor_cannot_compile_still_breaks_the_graph():
    assert_compiles_to_eager(fused_sgd_step, torch.randn(4), torch.randn(4))


def first_observation(x, like):
    on, zero_point = like.new_ones(1, dtype=torch.int64), like.new_zeros(1, dtype=torch.int32)
    statistics = like.new_empty(0), like.new_empty(0), like.new_ones(1), zero_point
    return torch.fused_moving_avg_obs_fake_quant(x.view(2, 2), on, on, *statistics, 0.1, -128, 127, 0, True, False)


def repeated_into(x, like):
    out = like.new_empty(3, dtype=torch.int64)
    return x[torch.ops.aten.repeat_interleave.Tensor_out(torch.tensor([1, 2]), output_size=3, out=out)]


@pytest.mark.parametrize("forbid", ["fullgraph", "error_on_graph_break"])
@pytest.mark.parametrize(
    ("function", "backend"), [(fused_sgd_step, "eager"), (first_observation, "aot_eager"), (repeated_into, "aot_eager")]
)
def test_what_stock_traces_whole_does_not_break_the_graph_where_that_is_an_error(function, backend, forbid):
    x, other = torch.randn(2, 4)
    with torch._dynamo.error_on_graph_break(forbid == "error_on_graph_break"):
        compiled = torch.compile(function, backend=backend, fullgraph=forbid == "fullgraph")(x.clone(), other)
    torch.testing.assert_close(compiled, function(x.clone(), other))


def test_a_decomposition_refuses_what_eager_refuses():
    from torch._decomp import core_aten_decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

    def fill(x):
        return x.masked_fill(x > 0, 1000.0)

    x = torch.ones(3, dtype=torch.int8)
    for function in (fill, make_fx(fill, core_aten_decompositions(), tracing_mode="fake")):
        with pytest.raises(RuntimeError, match="overflow"):
            function(x)


def test_a_decomposition_may_use_what_the_cpu_kernel_lacks():
    from torch.fx.experimental.proxy_tensor import make_fx

    table = {torch.ops.aten.logical_not.default: lambda x: torch.full_like(x, 1e30, dtype=torch.int8) < x}
    graph = make_fx(torch.logical_not, table, tracing_mode="fake")(torch.ones(3))
    assert torch.ops.aten.full_like.default in [node.target for node in graph.graph.nodes]


def small_resnet():
    def block(inputs, outputs, stride):
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    layers = (
        *block(3, 8, 2),
        nn.MaxPool2d(2),
        Residual(*block(8, 8, 1)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )
    return nn.Sequential(*layers), torch.randn(2, 3, 16, 16)


def small_transformer():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True), torch.randn(2, 5, 16)


@pytest.mark.parametrize("build", [small_resnet, small_transformer])
def test_where_stock_was_right_the_generated_code_is_the_same(build):
    def generated():
        torch.compiler.reset()
        module, x = build()
        _, sources = run_and_get_code(lambda: torch.compile(module)(x).sum().backward())
        return [[line for line in source.splitlines() if not re.match(r"\s*#", line)] for source in sources]

    fakekernels.enable(skip="mending")
    ours = generated()
    with fakekernels.disabled():
        assert generated() == ours
    assert len(ours) == 2


def test_frozen_inference_runs_on_onednns_fused_operators():
    module, x = small_resnet()
    torch.compiler.reset()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        result, (source,) = run_and_get_code(torch.compile(module.eval(), dynamic=True), x)
        torch.testing.assert_close(result, module(x))
    assert ("mkldnn._convolution_pointwise" in source) == torch.backends.mkldnn.is_available()


def test_exported_graphs_have_stocks_nodes():
    def nodes():
        programs = (torch.export.export(module, (x,)) for module, x in (small_resnet(), small_transformer()))
        return [
            [node.target for node in each.graph.nodes]
            for program in programs
            for each in (program, program.run_decompositions())
        ]

    ours = nodes()
    with fakekernels.disabled():
        assert nodes() == ours


def test_the_lowering_hook_waits_for_inductor_and_is_undone():
    code = """
        import fakekernels
        from torch._inductor.graph import GraphLowering
        print(GraphLowering.call_function.__module__)
        fakekernels.disable()
        print(GraphLowering.call_function.__module__)
    """
    patched, stock = output_of(code).split()
    assert patched.startswith("fakekernels.hooks.") and stock == "torch._inductor.graph"


HALVINGS = {
    "max_pool2d": lambda x: F.max_pool2d(x, 2),
    "interpolate": lambda x: F.interpolate(x, scale_factor=0.5),
}


@pytest.mark.parametrize("name", HALVINGS)
def test_a_derived_size_of_1_is_broadcast(name):
    """Before 2.15, stock reads beyond the input and returns what it finds there."""
    operands = torch.randn(6, 4, 3, 3), torch.randn(6, 4, 5, 5)
    assert_compiles_to_eager(lambda x, other: HALVINGS[name](x) + other, *operands, dynamic=True, fullgraph=True)
