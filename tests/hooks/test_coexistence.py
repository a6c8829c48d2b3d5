"""Living with users' kernels, other threads, other processes and interrupts."""

import gc
import itertools
import linecache
import sys
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch._decomp import meta_table
from torch._meta_registrations import register_meta
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fakekernels
from fakekernels.dispatch.overrides import is_overridden
from fakekernels.hooks import install, patch
from fakekernels.kernels import catalogue
from fakekernels.schemas import qualified
from tests.support import IN_CPP_MODE, aten, metadata, on_fakes, output_of, swapped

MARK = 11


def marked(x, *rest):
    return x.new_empty(MARK)


def marked_pair(x):
    return marked(x), marked(x)


@contextmanager
def fake_of(op, function, **options):
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        torch.library.register_fake(op, function, lib=library, **options)
        yield


@contextmanager
def meta_key_of(op, function):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, function, "Meta")
        yield


@contextmanager
def meta_of(op, function):
    register_meta(op)(function)
    try:
        yield
    finally:
        del meta_table[op]


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("op", "register"),
    [
        (aten.geqrf.default, lambda op: fake_of(op, marked_pair, allow_override=False)),
        (aten.geqrf.default, lambda op: fake_of(op, marked_pair, allow_override=True)),
        (aten.geqrf.default, lambda op: meta_key_of(op, marked_pair)),
        (aten.geqrf.default, lambda op: meta_of(op, marked_pair)),
        (aten.rot90.default, lambda op: meta_of(op, marked)),
    ],
)
def test_a_users_kernel_wins_while_it_is_registered(op, register, is_first):
    x = swapped(3, 4)
    assert not is_overridden(op)
    if is_first:
        fakekernels.disable()
    with register(op):
        for static in (True, False):
            fakekernels.enable()
            assert is_overridden(op)
            assert metadata(on_fakes(op, x, static=static))[0][1] == (MARK,)
            fakekernels.disable()
        fakekernels.enable()
    assert not is_overridden(op)
    assert metadata(on_fakes(op, x)) == metadata(op(x))


def test_a_second_fake_of_the_users_is_still_refused():
    op = aten.geqrf.default
    with (
        fake_of(op, marked_pair, allow_override=False),
        pytest.raises(RuntimeError, match=r"already has an? fake impl registered at .*test_coexistence"),
        fake_of(op, marked_pair, allow_override=False),
    ):
        pass


@pytest.mark.skipif(IN_CPP_MODE, reason="the C++ fake mode has shortcuts of its own")
def test_a_shortcut_gives_stocks_answer_for_an_overridden_operator():
    def answers():
        x = torch.empty(4, 5, 3).permute(2, 0, 1)[None]
        return [str(on_fakes(torch.mul, x, 3, static=static).stride()) for static in (True, False)]

    rules = answers()
    # A real library would replace the meta kernel, which nothing brings back.
    holder = torch._library.simple_registry.singleton.find("aten::mul.Tensor").fake_impl
    handle = holder.register(marked, "a user", lib=mock.Mock(), allow_override=True)
    try:
        ours = answers()
        with fakekernels.disabled():
            stocks = answers()
    finally:
        handle.destroy()
    assert ours == ["(1,)", stocks[1]]
    assert ours[1] != rules[1]


def test_a_rule_that_is_running_leaves_the_context_of_other_threads_alone(monkeypatch):
    fakekernels.enable(fast=False)  # The short path has no context at all.
    is_inside, may_leave, seen = threading.Event(), threading.Event(), []
    kernel = torch._library.simple_registry.singleton.find("aten::geqrf").fake_impl.kernel.func
    serve = kernel.serve

    def wait_and_serve(*args):
        is_inside.set()
        may_leave.wait(30)
        return serve(*args)

    def users_fake(x):
        thread.start()
        assert is_inside.wait(30)
        seen.append(torch.library.get_ctx()._shape_env)
        return x.new_empty(1)

    monkeypatch.setattr(kernel, "serve", wait_and_serve)
    thread = threading.Thread(target=on_fakes, args=(torch.geqrf, torch.eye(3)))
    with torch.library._scoped_library("coexistence", "FRAGMENT") as library:
        library.define("pick(Tensor x) -> Tensor")
        library._register_fake("pick", lambda x: users_fake(x))
        with FakeTensorMode(shape_env=(env := ShapeEnv())):
            torch.ops.coexistence.pick(torch.empty(3))
    seen.append(torch.library.get_ctx())
    may_leave.set()
    thread.join()
    assert [*seen, torch.library.get_ctx()] == [env, None, None]


@pytest.mark.slow
def test_inductors_worker_process_gets_the_rules():
    code = """
        import torch, fakekernels
        from torch._inductor.compile_fx import FxCompile

        x = torch.randn(5, 3)
        torch.testing.assert_close(torch.compile(lambda x: torch.geqrf(x), dynamic=True, fullgraph=True)(x), x.geqrf())
        print([kind.__name__ for kind, counts in FxCompile._compile_stats.items() if counts.codegen_and_compile])
    """
    variables = {"TORCHINDUCTOR_FX_COMPILE_MODE": "subprocess", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    assert output_of(code, **variables) == "['_SubprocessFxCompile']"


def edited():
    """For each of the places that the hooks edit, whether it holds something of ours."""
    from torch._inductor.graph import GraphLowering

    functions = [
        FakeTensorMode._cache_key,
        FakeTensorMode.cpp_meta_supports_symint,
        torch._library.fake_impl.FakeImplHolder.kernel.fget,
        GraphLowering.run,
        GraphLowering.call_function,
        torch._library.fake_impl.FakeImplHolder.register,
        torch.library.Library.impl,
        torch.fx.experimental.proxy_tensor.maybe_handle_decomp,
        torch.ops.higher_order.cond.python_key_table[FakeTensorMode],
        torch.ops.higher_order.scan.python_key_table[FakeTensorMode],
    ]
    return {
        *("fakekernels/hooks" in getattr(function, "func", function).__code__.co_filename for function in functions),
        *({0: False, 1: True}.get(len(holder.kernels)) for holder in HOLDERS),
        "fakekernels" in type(torch._library.fake_impl).__module__,
        "fakekernels" in torch.compiler.config.cache_key_tag,
        hasattr(torch._subclasses.fake_impls.get_fast_op_impls()[aten.mul.Tensor], "func"),
    }


FEW_RULES = frozenset({"aten.mul.Tensor", "aten.geqrf.default"})
HOLDERS = [torch._library.simple_registry.singleton.find(qualified(op)).fake_impl for op in FEW_RULES]


def is_interrupted(switch, at_line):
    """Raises KeyboardInterrupt the first time that the nth distinct line of ours, or of the registry's, is reached."""
    seen = set()

    def trace(frame, event, arg):
        code = frame.f_code
        if not any(part in code.co_filename for part in ("fakekernels/hooks", "fake_impl.py")):
            return None
        # No signal is handled between the end of a block and the release of its lock, though a line begins there.
        is_release = code.co_filename in (patch.__file__, install.__file__) and "lock:" in source(frame)
        if event == "line" and not is_release:
            seen.add((code, frame.f_lineno))
            if len(seen) > at_line:
                raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        switch()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def source(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)


@pytest.mark.parametrize("starts_on", [False, True])
def test_an_interrupt_at_any_line_leaves_all_hooks_on_or_all_off(starts_on, monkeypatch):
    monkeypatch.setattr(catalogue, "ruled_overloads", lambda: FEW_RULES)
    monkeypatch.setattr(gc, "get_referrers", lambda *_: [])  # The search for live ShapeEnvs is slow.
    start, switch = (fakekernels.enable, fakekernels.disable)[:: 1 if starts_on else -1]
    edited()
    for line in itertools.count():
        start()
        if not is_interrupted(switch, line):
            break
        assert edited() == {fakekernels.is_enabled()} and gc.isenabled(), line
        switch()
        assert edited() == {not starts_on}, line
    assert line > 30
