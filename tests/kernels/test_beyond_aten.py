"""Rules for lists, and for torch's other namespaces. The sweep holds them against the real kernels in variants."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore

import fakekernels
from fakekernels import compat
from fakekernels.dispatch.overrides import is_overridden
from fakekernels.kernels import catalogue
from fakekernels.schemas import dotted, find_overload
from tests.support import Call, assert_compiles_to_eager, metadata, nhwc, on_fakes, output_of, planted, swapped


@pytest.fixture
def mesh():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield dist.init_device_mesh("cpu", (2,))
    dist.destroy_process_group()


def test_each_foreach_overload_has_a_rule():
    names = {dotted(each) for each in compat.all_operator_names() if each.startswith("aten::_foreach_")}
    assert len(names) > 200
    assert names - catalogue.ruled_overloads() == set()


def test_no_rule_gives_way_to_a_kernel_of_torchs_own():
    ops = sorted(catalogue.ruled_overloads())
    assert [op for op in ops if is_overridden(find_overload(op), "cpu")] == []


class Asked(Exception):
    pass


def asked(on, *args, **kwargs):
    raise Asked


def placeholder(parameter):
    kind = str(parameter.type)
    if "Tensor" in kind:
        return [torch.empty(2)] if kind.startswith("List") else torch.empty(2)
    return [] if kind.startswith("List") else {"str": "", "bool": False, "Optional[str]": ""}.get(kind, 1)


@pytest.mark.parametrize("op", sorted(op for op in catalogue.ruled_overloads() if not op.startswith("aten.")))
def test_each_rule_outside_aten_is_asked(op):
    required = [each for each in find_overload(op)._schema.arguments if not each.has_default_value()]
    with planted(op, asked), FakeTensorMode(), pytest.raises(Asked):
        find_overload(op)(*map(placeholder, required))


def test_an_operator_that_is_defined_after_the_import():
    code = """
        import sys, fakekernels, torch
        from torch._subclasses.fake_tensor import FakeTensorMode
        print("torch.ao.quantization.fx._decomposed" in sys.modules)
        import torch.ao.quantization.fx._decomposed
        choose = torch.ops.quantized_decomposed.choose_qparams_per_token
        real = choose(torch.randn(3, 4), torch.int8)[0].dtype
        with FakeTensorMode():
            print(choose(torch.randn(3, 4), torch.int8)[0].dtype == real)
    """
    assert output_of(code).split() == ["False", "True"]


def test_plain_meta_tensors_still_get_torchs_own_fake(mesh):
    x = torch.empty(4, 6, device="meta")
    assert torch.ops._dtensor.shard_dim_alltoall(x, 1, 0, dist.group.WORLD.group_name).shape == (2, 12)
    assert torch.ops.prims.cat([x, x], 0).shape == (8, 6)


def test_a_list_over_two_devices():
    with FakeTensorMode():
        tensors = [torch.empty(4, 6).t(), torch.empty(2, 3, device="cuda").t()]
        powers = torch._foreach_pow(2.0, tensors)
    assert [(each.device, each.is_contiguous()) for each in powers] == [(each.device, True) for each in tensors]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("dtype", [None, torch.float32, torch.int8])
@pytest.mark.parametrize("overload", ["default", "tensor"])
def test_onednns_quantised_linear_layer(dtype, overload):
    """The sweep cannot make its packed weight."""
    weight = torch.ops.onednn.qlinear_prepack(torch.ones(6, 8, dtype=torch.int8), None)
    scale = (1.0, 0) if overload == "default" else (torch.ones(()), torch.zeros((), dtype=torch.long))
    args = swapped(2, 3, 8).to(torch.uint8), *scale, weight, torch.ones(1), torch.zeros(1, dtype=torch.long)

    def linear(*args):
        return getattr(torch.ops.onednn.qlinear_pointwise, overload)(*args, None, 1.0, 0, dtype, "none", [], "")

    assert metadata(on_fakes(linear, *args)) == metadata(linear(*args))


@pytest.mark.slow
@pytest.mark.by_release
def test_fused_optimisers_step_in_one_graph():
    """Inductor would lay these gradients out otherwise than their parameters, which the kernels walk in step."""

    def step(weights, x, state):
        common, (first, second, third) = {"weight_decay": 0.0, "maximize": False}, ([each] for each in weights)
        grads = [torch.empty_like(weights[0]).copy_(x @ x)]
        torch._fused_sgd_(
            first, grads, [], lr=0.1, momentum=0.0, dampening=0.0, nesterov=False, is_first_step=True, **common
        )
        adam = {"lr": torch.tensor(0.1), "beta1": 0.9, "beta2": 0.9, "eps": 1e-8, "amsgrad": False}
        torch._fused_adamw_(second, grads, state[:1], state[1:2], [], [torch.ones(())], **adam, **common)
        torch._fused_adagrad_(third, grads, state[2:], [torch.ones(())], lr=0.1, lr_decay=0.0, eps=1e-8, **common)

    eager = [swapped(5, 5) for _ in range(3)], torch.randn(5, 5), [swapped(5, 5).abs() for _ in range(3)]
    compiled = copy.deepcopy(eager)
    step(*eager)
    torch.compile(step, fullgraph=True)(*compiled)
    assert_close(compiled, eager)


@pytest.mark.slow
def test_per_token_scales_compile_to_eagers():
    choose = find_overload("quantized_decomposed.choose_qparams_per_token.default")
    assert_compiles_to_eager(lambda x: x / choose(x, torch.int8)[0], torch.randn(3, 8))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="only oneDNN takes it")
def test_a_transposed_convolution_with_an_empty_result():
    args = nhwc(16, 3, 2, 2), torch.randn(3, 2, 1, 1), None, 1, 1
    assert metadata(on_fakes(torch.conv_transpose2d, *args)) == metadata(torch.conv_transpose2d(*args))


@pytest.mark.parametrize("flatten", [lambda x: x.reshape(2, -1), lambda x: torch.flatten(x, 1)])
def test_a_dtensor_is_reshaped_after_a_collective_has_laid_its_shard_out_anew(mesh, flatten):
    x = nhwc(2, 4, 8, 8)
    sharded = DTensor.from_local(x.chunk(2, 2)[0].clone(), mesh, [Shard(2)], shape=x.shape, stride=x.stride())
    assert flatten(torch.max_pool2d(sharded, 2).permute(0, 2, 3, 1)).shape == (2, 64)


@pytest.mark.slow
def test_a_dtensors_reshape_has_eagers_gradient_and_is_still_traced(mesh):
    x, weights = swapped(6, 4).requires_grad_(), torch.randn(24)
    whole = DTensor.from_local(x, mesh, [Replicate()], shape=x.shape, stride=(4, 1))
    assert_close(torch.autograd.grad(whole.flatten().to_local(), x, weights)[0], weights.view(6, 4))
    with pytest.raises(RuntimeError, match="view size"):
        whole.view(-1)
    plain = DTensor.from_local(torch.randn(6, 4), mesh, [Replicate()])
    traced = torch.compile(lambda x: x.reshape(3, 8).flatten() + 0, backend="aot_eager", fullgraph=True)
    assert_close(traced(plain).to_local(), plain.to_local().view(-1))


def test_a_rule_that_corrects_stock_adds_no_guard_to_an_export(mesh):
    """The share of each rank is 1 in the example."""

    def guards():
        module = Call(lambda x: torch.ops._dtensor.shard_dim_alltoall(x, 1, 0, mesh.get_group().group_name))
        sizes = (({0: torch.export.Dim.DYNAMIC},),)
        return torch.export.export(module, (torch.ones(2, 4, 6),), dynamic_shapes=sizes)._guards_code

    with fakekernels.disabled():
        stock = guards()
    assert set(guards()) <= set(stock)
