"""Run under the dry run, by test_programs.py. The order matters: fakekernels is imported half-way."""

import sys

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves


def transform():
    torch.compiler.reset()
    x = torch.zeros(4, 1, 1, dtype=torch.complex64, device="cuda").expand(4, 2, 3)
    return torch.compile(lambda x: torch.ops.aten._fft_c2c(x, [0], 0, True))(x)


def pixels(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear").permute(0, 2, 3, 1).view(-1, 3)


def compiled_pixels():
    torch.compiler.reset()
    x = torch.zeros(2, 3, 5, 6, device="cuda").contiguous(memory_format=torch.channels_last)
    return pixels(x), torch.compile(pixels, backend="aot_eager", fullgraph=True)(x)


def test_stock_refuses_a_legal_view():
    with pytest.raises(RuntimeError, match="view"):
        compiled_pixels()


def test_stock_fails_a_stride_assert():
    assert "fakekernels" not in sys.modules
    with pytest.raises(AssertionError, match=r"expected size \d+==\d+, stride"):
        transform()


def test_the_import_cures_it():
    import fakekernels  # noqa: F401

    assert transform().shape == (4, 2, 3)
    eager, compiled = compiled_pixels()
    assert compiled.stride() == eager.stride()


def test_triton_may_take_a_dtype_that_the_cuda_kernel_lacks():
    x = torch.zeros(1, 2, 4, 4, dtype=torch.int32, device="cuda")
    with pytest.raises(NotImplementedError):
        F.max_pool2d(x, 2)
    assert torch.compile(F.max_pool2d, fullgraph=True)(x, 2).shape == (1, 2, 2, 2)


def test_an_operator_that_stock_traces_by_its_real_kernel_still_compiles():
    x, weight = torch.zeros(2, 4, 5, 6, device="cuda"), torch.zeros(4, 4, 3, 3, device="cuda")
    fused = torch.compile(
        lambda x: torch.cudnn_convolution_relu(x, weight, None, [1, 1], [1, 1], [1, 1], 1), fullgraph=True
    )
    assert fused(x).shape == x.shape


@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_attention_compiles_and_exports_for_inference(backend):
    class Attend(nn.Module):
        def forward(self, query, key):
            return F.scaled_dot_product_attention(query, key, key)

    query, key = (torch.zeros(2, steps, 4, 64, dtype=torch.half, device="cuda").transpose(1, 2) for steps in (8, 16))
    torch.compiler.reset()
    with sdpa_kernel(getattr(SDPBackend, backend)), torch.no_grad():
        exported = torch.export.export(Attend(), (query, key)).run_decompositions({}).module()
        results = [each(query, key) for each in (Attend(), torch.compile(Attend(), dynamic=True), exported)]
    assert len({each.stride() for each in results}) == 1


def test_efficient_attention_trains_with_a_mask_and_dropout_in_a_graph_that_cuda_can_capture():
    devices = set()

    def note_devices(graph, _):
        values = tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
        devices.update(each.device.type for each in values if isinstance(each, torch.Tensor))
        return make_boxed_func(graph)

    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask, dropout_p=0.5)

    for backend in (aot_autograd(fw_compiler=note_devices), "inductor"):
        torch.compiler.reset()
        compiled = torch.compile(attend, backend=backend, dynamic=True, fullgraph=True)
        for steps in (5, 11):
            x = torch.zeros(2, 4, steps, 16, device="cuda", requires_grad=True)
            mask = torch.zeros(steps, steps, device="cuda", requires_grad=True)
            with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
                compiled(x, mask).sum().backward()
            assert mask.grad.shape == mask.shape
    assert devices == {"cuda"}


def test_a_model_trains():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 8), nn.Softmax(1)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        output = torch.compile(model, fullgraph=True)(torch.randn(4, 3, 8, 8, device="cuda"))
    output.sum().backward()
    assert all(each.grad.shape == each.shape for each in model.parameters())


def test_a_wrong_stride_is_mended():
    @torch.library.custom_op("mended::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(lambda x: x.new_empty(x.shape))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: double(x).view(-1) + 1, fullgraph=True)
    with pytest.warns(RuntimeWarning, match="mended.double"):
        assert [compiled(torch.zeros(6, 4, device="cuda").t()).shape for _ in range(3)] == [(24,)] * 3


@pytest.mark.parametrize("then", [lambda y: y.contiguous().view(2, -1), lambda y: y.permute(0, 2, 3, 1).view(2, -1)])
def test_an_exported_convolution_has_cudnns_layout(then):
    class Model(nn.Module):
        def forward(self, x, weight):
            return then(F.conv2d(x, weight))

    sizes = (2, 4, 8, 8), (6, 4, 3, 3)
    args = tuple(torch.empty(each, device="cuda", memory_format=torch.channels_last) for each in sizes)
    program = torch.export.export(Model(), args)
    assert program.module()(*args).shape == program.run_decompositions().module()(*args).shape == Model()(*args).shape


def test_a_cuda_graph_captures_a_mended_result():
    from torch._inductor.cudagraph_trees import get_manager

    from fakekernels.mending import WrongStridesWarning

    @torch.library.custom_op("captured::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(lambda x: x.new_empty(x.shape))
    step = torch.compile(lambda x: double(x) + 1, mode="reduce-overhead")
    with pytest.warns(WrongStridesWarning):
        for _ in range(3):
            step(torch.ones(8, 6, device="cuda").t())
    assert any(get_manager(0, create_if_none_exists=False).roots.values())
