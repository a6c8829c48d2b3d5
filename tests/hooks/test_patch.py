from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fakekernels
from fakekernels import versions
from fakekernels.hooks import install
from tests.support import aten, metadata, on_fakes, output_of, swapped


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def fake_is_right(static=True):
    x = swapped(3, 5, 7)
    return on_fakes(batch_norm, x, static=static).stride() == batch_norm(x).stride()


IS_RIGHT = """
from torch._subclasses.fake_tensor import FakeTensorMode
with FakeTensorMode():
    print(torch.nn.functional.logsigmoid(torch.empty(3, 4).t()).is_contiguous())
"""


@pytest.mark.parametrize("static", [True, False])
def test_switching_is_idempotent_and_takes_effect_at_once(static):
    for switch, expected in ((fakekernels.disable, False), (fakekernels.enable, True)) * 2:
        switch()
        switch()
        assert fakekernels.is_enabled() == fake_is_right(static) == expected


def test_disabled_nests_and_survives_an_exception():
    with pytest.raises(ZeroDivisionError), fakekernels.disabled():
        with fakekernels.disabled():
            pass
        assert not fake_is_right()
        raise ZeroDivisionError
    assert fake_is_right()


def test_disable_restores_every_table():
    code = """
        import sys, torch, torch._inductor.graph as graph
        from torch._subclasses import fake_impls, fake_tensor
        from torch.fx.experimental import proxy_tensor

        def tables():
            entries = torch._library.simple_registry.singleton._data
            kernels = {name: entry.fake_impl.kernel for name, entry in entries.items()}
            return (
                dict(torch._decomp.meta_table), dict(fake_impls.get_fast_op_impls()), list(sys.meta_path),
                {name: kernel for name, kernel in kernels.items() if kernel},
                {op: dict(op.py_kernels) for op in torch._decomp.decomposition_table},
                dict(vars(fake_tensor.FakeTensorMode)), dict(vars(graph.GraphLowering)),
                proxy_tensor.maybe_handle_decomp, torch.compiler.config.cache_key_tag,
                torch._C._dispatch_dump("aten::_fft_c2c"),
            )

        before = tables()
        import fakekernels
        changed = sum(one != other for one, other in zip(before, tables()))
        fakekernels.disable()
        print(changed, tables() == before)
    """
    assert output_of(code) == "8 True"


def test_a_live_shape_env_forgets_stocks_answers():
    mode = FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(swapped(3, 5, 7))
    with mode:
        with fakekernels.disabled():
            assert not batch_norm(x).is_contiguous()
        assert batch_norm(x).is_contiguous()


@pytest.mark.parametrize(
    "operator", ["native_batch_norm", "aten::native_batch*", aten.native_batch_norm, [aten.native_batch_norm.default]]
)
def test_one_operator_can_be_left_to_stock(operator):
    fakekernels.enable(skip=operator)
    assert not fake_is_right()
    assert on_fakes(F.logsigmoid, swapped(3, 4)).is_contiguous()


def test_skipping_an_unknown_operator_names_near_ones():
    with pytest.raises(ValueError, match=r"matches no operator.*native_batch_norm"):
        fakekernels.enable(skip="native_bach_norm")
    assert fake_is_right()


@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [
        ("import fakekernels, torch", {}, "True"),
        ("import torch, torch._inductor.compile_fx, fakekernels", {}, "True"),
        ("import fakekernels, torch", {"FAKEKERNELS": "0"}, "False"),
        ("import fakekernels, torch", {"FAKEKERNELS_SKIP": "add, log_sigmoid_forward"}, "False"),
    ],
)
def test_importing_patches_unless_told_not_to(imports, variables, expected):
    assert output_of(imports + IS_RIGHT, **variables) == expected


def test_the_import_loads_nothing_heavy():
    code = """
        import sys, torch
        before = set(sys.modules)
        import fakekernels
        heavy = ("sympy", "torch._dynamo", "torch._inductor", "rich", "pytest", "fakekernels.check")
        print([name for name in set(sys.modules) - before if name.startswith(heavy)])
    """
    assert output_of(code) == "[]"


def test_the_rules_hold_in_other_threads():
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(fake_is_right, [True, False, True]))


@pytest.mark.parametrize("mode", ["fake", "symbolic"])
def test_make_fx_records_eagers_layout(mode):
    x = swapped(3, 5, 7)
    graph = proxy_tensor.make_fx(lambda x: batch_norm(x).view(-1), tracing_mode=mode)(x)
    torch.testing.assert_close(graph(x), batch_norm(x).view(-1))


@pytest.mark.parametrize("decompose", [False, True])
def test_export_records_eagers_layout(decompose):
    class Module(torch.nn.Module):
        def forward(self, x):
            return F.logsigmoid(x), F.logsigmoid(x).view(-1)

    x = swapped(4, 5)
    program = torch.export.export(Module(), (x,))
    program = program.run_decompositions() if decompose else program
    assert metadata([node.meta["val"] for node in program.graph.output_node().args[0]]) == metadata(Module()(x))
    assert metadata(program.module()(x)) == metadata(Module()(x))


def test_eager_and_meta_results_do_not_change():
    x = swapped(3, 5, 7)
    ours = batch_norm(x), batch_norm(x.to("meta"))
    with fakekernels.disabled():
        stock = batch_norm(x), batch_norm(x.to("meta"))
    assert metadata(ours) == metadata(stock)
    assert torch.equal(ours[0], stock[0])


def test_an_untested_release_gets_one_warning(monkeypatch):
    monkeypatch.setattr(versions, "NEWEST_TESTED", (2, 0))
    monkeypatch.setattr(install._state, "warned", set())
    with pytest.warns(RuntimeWarning, match="is untested") as caught:
        for _ in range(2):
            fakekernels.disable()
            fakekernels.enable()
    assert len(caught) == 1
    assert fake_is_right()
