"""A refusal binds only a call that eager makes. In compiled code the real kernel refuses; elsewhere, stock."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fakekernels
from fakekernels.rules.checks import require
from tests.dispatch.test_guards import Call
from tests.support import aten, on_fakes, planted

ones = torch.ones
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
names = (f"op{number}" for number in itertools.count())


def shifted_onto_itself(x):
    y = x.clone()
    y[1:].add_(y[:-1])
    return y


# Eager refuses each, and stock's fakes do not.
REFUSED = {
    "empty": (lambda x: x.max(), lambda: ones(0)),
    "sizes": (lambda x: x.index_put((x.new_zeros(2, dtype=torch.int64),), x[:3]), lambda: ones(5, 3)),
    "dtype": (lambda x: F.avg_pool3d(x, 2), lambda: ones(1, 2, 4, 4, 4).bfloat16()),
    "overflow in place": (lambda x: x.clone().masked_fill_(x > 0, 1000.0), lambda: ones(3, dtype=torch.int8)),
    "overlap": (shifted_onto_itself, lambda: ones(5)),
    "above autograd": (lambda x: F.batch_norm(x, None, None, x[0].double(), training=True), lambda: ones(4, 3)),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def eagers_error(function, *args):
    with pytest.raises((RuntimeError, IndexError)) as raised:
        function(*args)
    return raised.value


def assert_raises_as(error, function, *args):
    with pytest.raises(type(error)) as raised:
        function(*args)
    assert (raised.type, str(raised.value).splitlines()[0]) == (type(error), str(error).splitlines()[0])


@pytest.mark.parametrize("name", REFUSED)
def test_a_direct_call_is_refused(name):
    function, make = REFUSED[name]
    eagers_error(function, make())
    with pytest.raises((RuntimeError, IndexError), match="refused by fakekernels"):
        on_fakes(function, make())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("name", REFUSED)
def test_compiled_code_raises_eagers_error_even_if_the_result_is_unused(name, fullgraph, backend):
    function, make = REFUSED[name]
    compiled = torch.compile(
        lambda x: (function(x), x.t() if x.ndim < 3 else x[0])[1], backend=backend, fullgraph=fullgraph
    )
    assert_raises_as(eagers_error(function, make()), compiled, make())


def test_compiled_code_may_catch_it():
    def function(x):
        try:
            return x.max()
        except RuntimeError:
            return x.sum() - 1

    assert_close(torch.compile(function, backend="aot_eager")(ones(0)), function(ones(0)))


def in_a_branch(function):
    return lambda flag, x: torch.cond(flag, lambda x: function(x).sum().float(), lambda x: x.sum().float(), (x,))


def in_a_loop(function):
    def run(flag, x):
        start = 1 - flag.long(), x.sum().float()
        return torch.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, y + function(x).sum().float()), start)[1]

    return run


@pytest.mark.parametrize("way", ["eager", "exported", *BACKENDS])
@pytest.mark.parametrize("context", [in_a_branch, in_a_loop])
@pytest.mark.parametrize("name", ["sizes", "dtype", "overlap"])
def test_a_branch_or_body_is_refused_only_when_it_runs(name, context, way):
    function, make = REFUSED[name]
    run, yes, no = context(function), torch.tensor(True), torch.tensor(False)
    if way == "exported":
        run = torch.export.export(Call(run), (no, make())).module()
    elif way != "eager":
        run = torch.compile(run, backend=way, fullgraph=True)
    assert_close(run(no, make()), make().sum().float())
    assert_raises_as(eagers_error(function, make()), run, yes, make())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_in_a_branch_is_no_guard_and_is_not_lost(backend):
    def rest(x):
        return x.sum() * x.abs().multinomial(5).shape[0]

    counter = CompileCounterWithBackend(backend)
    run = torch.compile(lambda flag, x: torch.cond(flag, rest, lambda x: x.sum(), (x,)), backend=counter, dynamic=True)
    yes, no, long, short = torch.tensor(True), torch.tensor(False), torch.randn(7), torch.randn(3)
    assert_close(run(yes, long), rest(long))
    assert_close(run(no, short), short.sum())
    assert_raises_as(eagers_error(rest, short), run, yes, short)
    assert counter.frame_count == 1


@pytest.mark.parametrize("by", ["custom_op", "Library"])
def test_a_users_fake_may_work_out_sizes_with_any_call(by):
    def real(x, weight, bias):
        return F.linear(x, weight.float(), bias)

    name, schema = next(names), "(Tensor x, Tensor weight, Tensor bias) -> Tensor"
    if by == "custom_op":
        torch.library.custom_op(f"contexts::{name}", real, mutates_args=(), schema=schema).register_fake(F.linear)
    else:
        torch.library.define(f"contexts::{name}", schema)
        torch.library.impl(f"contexts::{name}", "cpu", real)
        torch.library.register_fake(f"contexts::{name}", lambda *args: F.linear(*args))
    op, args = getattr(torch.ops.contexts, name), (torch.randn(3, 4), ones(5, 4, dtype=torch.int8), torch.randn(5))
    assert on_fakes(op, *args).shape == real(*args).shape
    assert_close(torch.compile(lambda *args: op(*args), backend="aot_eager", fullgraph=True)(*args), real(*args))
    assert_close(torch.export.export(Call(op), args).module()(*args), real(*args))
    with pytest.raises(RuntimeError, match="refused by fakekernels"):
        on_fakes(F.linear, *args)


def test_stock_answers_in_a_context_that_we_know_nothing_of():
    class Widening(TorchDispatchMode):
        """Pools in float32, and takes the dtype of its result from a fake call."""

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            with FakeTensorMode() as mode:
                dtype = func(mode.from_tensor(args[0]), *args[1:]).dtype
            return func(args[0].float(), *args[1:]).to(dtype)

    function, make = REFUSED["dtype"]
    x = make()
    with Widening():
        result = function(x)
    assert_close(result, function(x.float()).bfloat16())


class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return x * torch.mv(grad.float() @ weight.t(), weight[:, 0])[:, None], None


@pytest.mark.slow
def test_a_backward_traced_under_the_forwards_autocast_is_not_put_to_the_real_kernel():
    x, weight = torch.randn(5, 4, requires_grad=True), torch.randn(4, 3)

    def gradient(function):
        with torch.autocast("cpu"):
            y = function(x, weight)
        return torch.autograd.grad(y.float().sum(), x)

    compiled = torch.compile(lambda *args: Project.apply(*args), fullgraph=True)
    assert_close(gradient(compiled), gradient(Project.apply), rtol=5e-2, atol=5e-2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_refused_call_in_a_backward_raises_in_the_backward(backend):
    class Bad(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * REFUSED["sizes"][0](*ctx.saved_tensors)

    x = ones(5, 3, requires_grad=True)
    y = torch.compile(lambda x: Bad.apply(x), backend=backend, fullgraph=True)(x)
    assert_close(y, x * 2)
    assert_raises_as(eagers_error(Bad.apply(x).sum().backward), y.sum().backward)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_rule_that_refuses_wrongly_costs_a_compiled_program_nothing(fullgraph, backend):
    def function(x, at):
        return at.clone().floor_divide_(at), x.sin()

    args = torch.randn(3), torch.arange(1, 4)
    with planted("aten.floor_divide_.Tensor", lambda *args: require(False, lambda: "planted")):
        assert_close(torch.compile(function, backend=backend, fullgraph=fullgraph)(*args), function(*args))


def test_what_stock_refuses_too_is_refused_as_on_stock():
    def error():
        torch.compiler.reset()
        return type(eagers_error(torch.compile(lambda x: x @ x, backend="eager"), ones(2, 3)))

    with fakekernels.disabled():
        stock = error()
    assert error() is stock


def widening_pool(x, *_):
    return x.unflatten(2, (-1, 2)).unflatten(4, (-1, 2)).unflatten(6, (-1, 2)).mean((3, 5, 7))


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_rule_gives_way_to_a_users_real_kernel_for_as_long_as_that_is_there():
    function, make = REFUSED["dtype"]
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("avg_pool3d", widening_pool, "CPU")
        assert on_fakes(function, make()).shape == function(make()).shape
        assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(make()), function(make()))
    with pytest.raises(RuntimeError, match="refused by fakekernels"):
        on_fakes(function, make())


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_nor_does_its_layout_hold_for_such_a_kernel():
    x = ones(3, 4).t()
    assert on_fakes(F.logsigmoid, x).stride() == F.logsigmoid(x).stride()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("log_sigmoid_forward", lambda x: (x.sigmoid().log(), x.exp()), "CPU")
        assert on_fakes(F.logsigmoid, x).stride() == F.logsigmoid(x).stride() == x.stride()


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_built_in_kernel_may_call_a_users_that_takes_more():
    x = ones(4, dtype=torch.bool)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_cummax_helper", lambda x, values, indices, dim: None, "CPU")
        wide = x.to(torch.complex64)
        assert on_fakes(aten.cummax, wide, 0)[0].dtype == aten.cummax(wide, 0)[0].dtype
