"""The fast paths are taken, and change nothing but the time."""

import gc
import operator
import threading
import weakref
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fakekernels
from fakekernels import versions
from fakekernels.hooks import install
from fakekernels.hooks.fast import memos, node_meta, recipes
from fakekernels.rules.results import like
from tests.fuzz.transcripts import WAYS, both_ways
from tests.support import IN_CPP_MODE, aten, metadata, planted

pytestmark = pytest.mark.skipif(IN_CPP_MODE, reason="these look into the Python fake mode")
both_kinds_of_size = pytest.mark.parametrize("static", [True, False], ids=["static", "symbolic"])


def fakes(*tensors, static=False, kind=FakeTensorMode):
    mode = kind(shape_env=ShapeEnv(), static_shapes=static)
    return mode, *map(mode.from_tensor, tensors)


def asked(op, calls):
    """A rule that counts its calls."""
    return planted(op, lambda on, x, *_: calls.append(x) or like(x))


class Blocks(torch.nn.Module):
    """Repeats its calls, so that the memo answers most."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, given):
        x = given
        for _ in range(4):
            flat = self.linear(x).flatten()
            x = flat.new_ones(flat.shape[0]).view(x.shape).add_(x).transpose(0, 1).softmax(-1).transpose(0, 1)
            x = torch.cat([x[:, 1:], x[:, :1]], 1) * (x.shape[0] * x.stride(0) % 5)
            x = x + x.new_ones(torch.cat([given, given]).shape[0]).sum()
        return x


@pytest.mark.parametrize("way", WAYS)
def test_graphs_names_metadata_guards_and_ranges_are_the_same(way):
    off, on = both_ways(Blocks(), [torch.randn(3, 7, 4)], (0, 1), way)
    assert on == off
    assert len(on) > 40


def test_that_comparison_notices_a_shared_node(monkeypatch):
    """A tracer would read a size off the first tensor that had the node."""
    shared, cast = {}, recipes.cast
    monkeypatch.setattr(recipes, "cast", lambda mould, env: shared.setdefault((mould["_expr"], env), cast(mould, env)))
    off, on = both_ways(Blocks(), [torch.randn(3, 7, 4)], (0, 1), "export")
    assert on != off


@both_kinds_of_size
def test_a_repeated_call_asks_no_rule_and_gets_new_memory(static):
    calls = []
    with asked("aten.sin.default", calls):
        mode, x = fakes(torch.ones(3, 4).t(), static=static)
        with mode:
            results = [x.sin() for _ in range(4)]
    assert len(calls) == 1
    assert len({each.untyped_storage()._cdata for each in results}) == 4
    assert len({str((*metadata(each), each.untyped_storage().nbytes())) for each in results}) == 1


@both_kinds_of_size
def test_a_remembered_view_is_of_its_own_base(static):
    mode, x, y = fakes(torch.ones(3, 4), torch.ones(3, 4), static=static)
    with mode:
        views = [each.t() for each in (x, x, y)]
    assert [torch._C._is_alias_of(each, y) for each in views] == [False, False, True]


def test_a_remembered_write_is_still_refused_where_the_tensors_overlap():
    with FakeTensorMode():
        one, other = torch.ones(6), torch.ones(6)
        one[:4].add_(other[1:5])
        with pytest.raises(RuntimeError, match="shares memory"):
            one[:4].add_(one[1:5])


def test_an_answer_that_rests_on_the_storage_is_not_remembered():
    def run():
        return [torch.as_strided_copy(torch.ones(count)[:2], [4], [1]) for count in (4, 3)]

    with pytest.raises(RuntimeError, match="out of bounds"):
        run()
    with FakeTensorMode(), pytest.raises(RuntimeError, match="storage of 3"):
        run()


def test_a_call_made_with_guards_suppressed_does_not_spare_a_later_one_its_guard():
    mode, x, y = fakes(torch.ones(3, 4), torch.ones(5, 4))
    index = mode.from_tensor(torch.zeros(3, 4, dtype=torch.int64))
    with mode:
        with mode.shape_env.suppress_guards():
            y.gather(1, index)
        assert not mode.shape_env.guards
        y.gather(1, index)
    assert symbolic_shapes.statically_known_true(x.shape[0] <= y.shape[0]) or mode.shape_env.guards


def test_memos_follow_a_replacement():
    mode, x = fakes(torch.ones(3, 4))
    with mode:
        before = [x.flatten().shape[0] * 2 for _ in range(2)][1]
        assert not before.node.expr.is_number
        torch._check(x.numel() > 0)
        assert (int(x.shape[0]), int(x.shape[1])) == (3, 4)
        assert (x.flatten().shape[0], str(before)) == (12, "24")


def test_memos_follow_a_range_that_narrows_with_no_guard():
    def kinds_of_mod():
        _, x = fakes(torch.ones(9))
        size = x.shape[0]
        before = (size - 5) % 3
        symbolic_shapes.constrain_range(size, min=6)
        return [type(each.node._expr).__name__ for each in (before, (size - 5) % 3)]

    with fakekernels.disabled():
        stock = kinds_of_mod()
    assert stock == ["PythonMod", "Mod"] or versions.TORCH == (2, 15)  # That release does not follow the range.
    assert kinds_of_mod() == stock


def test_a_guard_names_the_line_that_asked_for_it():
    mode, x = fakes(torch.ones(9))
    assert x.shape[0] > 5
    assert mode.shape_env.guards[0].sloc.framework_loc.filename == __file__


OPERATORS = [getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")]
OPERATORS += [torch.sym_max, torch.sym_min]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(OPERATORS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4))
def test_remembered_arithmetic_has_the_values_of_integers(steps):
    _, x = fakes(torch.ones(3, 7))
    for _ in range(2):
        symbolic, plain = [*x.shape, 1, -2, 5], [3, 7, 1, -2, 5]
        for function, one, other in steps:
            at = one % len(plain), other % len(plain)
            if plain[at[1]]:
                for values in (symbolic, plain):
                    values.append(function(*(values[each] for each in at)))
        sizes = {size.node.expr: size.node.hint for size in x.shape}
        assert [each if type(each) is int else each.node.hint for each in symbolic] == plain
        assert [each if type(each) is int else each.node.expr.subs(sizes) for each in symbolic] == plain


def test_memos_die_with_their_shape_env():
    mode, x = fakes(torch.ones(3, 4))
    with mode:
        x.t().sin().flatten()
    env, identity = weakref.ref(mode.shape_env), id(mode.shape_env)
    assert memos._memos[identity].calls
    del mode, x
    for owner in (ShapeEnv, symbolic_shapes):  # Torch's own caches hold the latest ones.
        for each in vars(owner).values():
            getattr(each, "cache_clear", bool)()
    gc.collect()
    assert env() is None
    assert identity not in memos._memos


@both_kinds_of_size
def test_a_subclass_and_a_replaced_dispatch_see_every_call(static):
    seen, dispatch = [], FakeTensorMode.dispatch

    def watch(mode, func, *rest):
        seen.append(func)
        return dispatch(mode, func, *rest)

    mode, x = fakes(torch.ones(3), static=static, kind=type("Watching", (FakeTensorMode,), {"dispatch": watch}))
    with mode:
        x.sin(), x.sin()
    mode, x = fakes(torch.ones(3), static=static)
    with mode:
        x.sin()
        with mock.patch.object(FakeTensorMode, "dispatch", watch):
            x.sin()
    assert seen.count(aten.sin.default) == 3


@both_kinds_of_size
def test_a_later_register_fake_wins_over_the_memo(static):
    mode, x = fakes(torch.ones(3), static=static)
    with mode:
        assert [x.sin().dtype for _ in range(2)] == [torch.float32] * 2
        holder = torch._library.simple_registry.singleton.find("aten::sin").fake_impl
        handle = holder.register(
            lambda x: x.new_empty(x.shape, dtype=torch.int8), "a user", lib=mock.Mock(), allow_override=True
        )
        try:
            assert x.sin().dtype == torch.int8
        finally:
            handle.destroy()
        assert x.sin().dtype == torch.float32


@both_kinds_of_size
def test_skip_and_disable_forget_what_was_remembered(static):
    real = torch.ones(3, 4).t()
    mode, x = fakes(real, static=static)

    def is_right():
        with mode:
            return [aten.log_sigmoid_forward(x)[0].is_contiguous() for _ in range(2)] == [True, True]

    assert aten.log_sigmoid_forward(real)[0].is_contiguous()
    assert is_right()
    with fakekernels.disabled():
        stock = is_right()
    assert is_right()
    fakekernels.enable(skip="log_sigmoid_forward")
    assert is_right() == stock
    assert not stock


def test_threads_get_their_own_answers():
    results = {}

    def work(rows):
        mode, x = fakes(torch.ones(rows, 4))
        with mode:
            results[rows] = {x.t().sin().flatten().shape[0].node.hint for _ in range(200)}

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (3, 5, 7)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == {3: {12}, 5: {20}, 7: {28}}


def test_dynamo_compiles_none_of_our_frames():
    frames = []

    def backend(graph, inputs):
        frames.append(torch._guards.TracingContext.get().traced_code[0].co_filename)
        return graph.forward

    def function(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y

    torch.compiler.reset()
    with (
        FakeTensorMode(),
        mock.patch("torch._dynamo.convert_frame._compile", wraps=torch._dynamo.convert_frame._compile) as spy,
    ):
        torch.compile(function, backend=backend)(torch.ones(3))
    assert [call.args[0].co_filename for call in spy.call_args_list if "fakekernels/" in call.args[0].co_filename] == []


def edited():
    """`_nnz` is edited with the rules, and is no fast path."""
    return [{**vars(each), "_nnz": None} for each in (SymNode, torch.SymInt, ShapeEnv, FakeTensor)]


def test_the_switch_leaves_the_rules_and_outlasts_a_disabled_block():
    with fakekernels.disabled():
        stock = edited()
    assert edited() != stock
    fakekernels.enable(fast=False)
    with fakekernels.disabled():
        pass
    assert edited() == stock
    with FakeTensorMode():
        assert aten.log_sigmoid_forward(torch.ones(3, 4).t())[0].is_contiguous()


def test_the_variable_switches_them_off(monkeypatch):
    monkeypatch.setenv("FAKEKERNELS_FAST", "0")
    fakekernels.enable()
    assert fakekernels.is_enabled()
    assert not hasattr(SymNode.add, "__wrapped__")


def test_an_untested_release_gets_the_rules_alone(monkeypatch):
    fakekernels.disable()
    monkeypatch.setattr(versions, "NEWEST_TESTED", (2, 0))
    monkeypatch.setattr(install._state, "warned", set())
    with pytest.warns(RuntimeWarning, match="untested"):
        fakekernels.enable()
    assert not hasattr(SymNode.add, "__wrapped__")
    fakekernels.disable()


def test_without_a_private_name_they_are_off_and_the_rules_on(monkeypatch):
    fakekernels.disable()
    stock = edited()
    monkeypatch.delattr(symbolic_shapes, "_static_eval_sym_bool")
    monkeypatch.setattr(install._state, "warned", set())
    with pytest.warns(RuntimeWarning, match="the fast paths are off.*_static_eval_sym_bool"):
        fakekernels.enable()
    assert fakekernels.is_enabled()
    assert edited() == stock
    fakekernels.disable()


def test_remembered_frames_die_with_their_code():
    scope = {}
    exec("def function(x):\n    return x.sin()", scope)
    code, identity = weakref.ref(scope["function"].__code__), id(scope["function"].__code__)
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = True
    tracer.trace(scope["function"])
    assert identity in {key[0] for key in node_meta._frames}
    del scope, tracer
    gc.collect()
    assert code() is None
    assert identity not in {key[0] for key in node_meta._frames}
