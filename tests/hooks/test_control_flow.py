"""Control flow whose branches or carries differ in layout. `x * 3` keeps the input's, `logsigmoid` does not."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fakekernels
from fakekernels import versions
from fakekernels.dispatch.caller import as_compiler
from tests.support import swapped

WEIGHT = torch.arange(9.0).view(3, 3, 1, 1)


class Python:
    """What the operators mean."""

    @staticmethod
    def cond(pred, true_fn, false_fn, operands):
        return (true_fn if pred else false_fn)(*operands)

    @staticmethod
    def while_loop(cond_fn, body, carries):
        while cond_fn(*carries):
            carries = body(*carries)
        return carries

    @staticmethod
    def scan(body, carry, xs):
        ys = []
        for x in xs:
            carry, y = body(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)


class Torch:
    cond, while_loop, scan = map(staticmethod, (torch.cond, while_loop, scan))


def through_memory(x):
    """Traced on a swapped tensor, this is a view, which no other layout allows."""
    return x.mT.reshape(-1).sin().reshape(x.mT.shape).mT


def branches(ops, flag, x):
    return ops.cond(flag, lambda x: x * 3, lambda x: F.logsigmoid(x), (x,)).mT.flatten()


def batch_of_one(ops, flag, x):
    """They differ in the stride of the size-1 dim alone, which decides the convolution's layout."""
    image = torch.stack([x[0], x[1], -x[0]], -1).permute(2, 0, 1)[None]
    return F.conv2d(ops.cond(flag, lambda x: x * 3, lambda x: x.relu(), (image,)), WEIGHT).flatten()


def other_sizes(ops, flag, x):
    total, rows = ops.cond(flag, lambda x: (x.sum(), x[1:] * 3), lambda x: (x.mean(), F.logsigmoid(x)), (x,))
    return total + rows.sum(0)


def unbacked_column(ops, flag, x):
    return ops.cond(flag, lambda at: at + 1, lambda at: at * 3, ((x[0, 0] > 0).nonzero(),)).flatten()


def unbacked_stride(ops, flag, x):
    return ops.cond(flag, lambda at: at + 1.0, lambda at: F.logsigmoid(at * 1.0), ((x > 0).nonzero(),)).sum(0)


def loop(ops, flag, x):
    steps = ops.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, F.logsigmoid(through_memory(x))), (flag.long(), x))
    return steps[1].flatten()


def loop_from_expanded(ops, flag, x):
    start = (x[:1] * 2).expand(x.shape)
    return ops.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, F.logsigmoid(y + x)), (flag.long(), start))[1] * 2


def loop_with_swapped_gradient(ops, flag, x):
    def body(i, x):
        return i + 1, through_memory(x).reshape(-1).cos().reshape(x.shape)

    return ops.while_loop(lambda i, x: i < 3, body, (flag.long(), x.contiguous()))[1]


def scanned(ops, flag, x):
    carry, ys = ops.scan(lambda c, step: (F.logsigmoid(through_memory(c) + step), c * step), x, x[0, 0] * flag)
    return carry.flatten() + ys.sum(0).flatten()


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, flag, x):
        return self.function(Torch, flag, x)


def example():
    return torch.tensor(True), swapped(2, 4, 5)


def assert_agrees(run, function, backward=False):
    def results(run, flag, x):
        y = run(flag, x)
        return y, torch.autograd.grad(y.square().sum(), x) if backward else ()

    for flag in (True, False):
        args = torch.tensor(flag), swapped(2, 4, 5).requires_grad_(backward)
        assert_close(results(run, *args), results(lambda *args: function(Python, *args), *args), rtol=1e-3, atol=1e-3)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        yield


@pytest.mark.parametrize("function", [branches, batch_of_one, loop, loop_with_swapped_gradient, scanned])
def test_in_eager(function):
    assert_agrees(Program(function), function, backward=True)


def test_an_eager_result_keeps_the_layout_of_its_branch():
    x = swapped(2, 4, 5)
    result = torch.cond(torch.tensor(False), lambda x: x * 3, lambda x: F.logsigmoid(x), (x,))
    assert result.stride() == F.logsigmoid(x).stride()


@pytest.mark.parametrize(
    ("function", "backward"),
    [(branches, True), (batch_of_one, False), (other_sizes, False), (unbacked_column, False), (loop, True)],
)
def test_compiled(function, backward):
    assert_agrees(torch.compile(Program(function), backend="aot_eager", fullgraph=True), function, backward)


@pytest.mark.parametrize("function", [branches, unbacked_stride, loop, scanned])
def test_exported_with_symbolic_sizes(function):
    if function is unbacked_stride and versions.TORCH < (2, 13):
        pytest.skip("stock cannot export a cond whose operand has an unbacked stride")
    program = export(Program(function), example(), dynamic_shapes=(None, [Dim.AUTO] * 3))
    assert_agrees(program.module(), function)
    assert_agrees(program.run_decompositions().module(), function)


@pytest.mark.by_release
@pytest.mark.slow
def test_with_inductor():
    def function(*args):
        parts = branches(*args), unbacked_stride(*args), loop_from_expanded(*args)
        return torch.cat([part.flatten() for part in parts])

    assert_agrees(torch.compile(Program(function), fullgraph=True), function)


@pytest.mark.parametrize("swap", [False, True])
def test_a_view_that_stock_allows_is_allowed_whichever_branch_is_first(swap):
    def function(ops, flag, x):
        pair = [lambda x: x * 3, lambda x: F.logsigmoid(x)]
        return ops.cond(flag, *(pair[::-1] if swap else pair), (x,)).mT.view(-1)

    run = torch.compile(Program(function), backend="aot_eager", fullgraph=True)
    x = swapped(2, 4, 5)
    assert_close(run(torch.tensor(not swap), x), function(Python, not swap, x))
    assert_close(run(torch.tensor(swap), x), F.logsigmoid(x).mT.reshape(-1))


def test_only_a_branch_that_differs_gains_a_copy():
    def codes(false_fn, call=lambda trace, *args: trace(*args)):
        def function(flag, x):
            x = torch.cond(flag, lambda x: x * 3, false_fn, (x,))
            return while_loop(lambda x: x.sum() < 3, lambda x: (x + 1,), (x,))

        return [each.code for each in call(make_fx(function, tracing_mode="fake"), *example()).modules()]

    for_inductor = codes(lambda x: F.logsigmoid(x), as_compiler)
    assert ["clone" in code for code in for_inductor] == [False, False, True, False, False]
    ours = codes(lambda x: x.sin())
    with fakekernels.disabled():
        assert codes(lambda x: x.sin()) == ours


def test_other_differences_are_still_refused():
    flag, x = example()
    with pytest.raises(Exception, match="same dtype"):
        torch.cond(flag, lambda x: x * 3, lambda x: F.logsigmoid(x).double(), (x,))
    with pytest.raises(Exception, match=r"differ in 'shape[^']*', where"):
        while_loop(lambda x: x.sum() < 3, lambda x: (F.logsigmoid(x[:, 1:]),), (x,))


def one_step(ops, flag, x):
    return ops.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, F.logsigmoid(y)), (1 - flag.long(), x))[1]


def one_branch(ops, flag, x):
    return ops.cond(flag, lambda x: F.logsigmoid(x), lambda x: x * 3, (x,))


def memory_in_the_body(ops, flag, x):
    def body(i, y, first):
        return i + 1, F.logsigmoid(y), y.as_strided((6,), (1,)) * 1

    return ops.while_loop(lambda i, *_: i < 2, body, (flag.long(), x, x.new_zeros(6)))[2]


USES = {
    "returned": lambda y: y,
    "memory": lambda y: y.as_strided((6,), (1,)),
    "memory further on": lambda y: y.flip(0).sin().as_strided((6,), (1,)),
    "memory and a view": lambda y: (y.as_strided((6,), (1,)), y.mT.reshape(-1)),
    "made contiguous": lambda y: y.mT.contiguous().as_strided((6,), (1,)),
    "a kernel that needs it contiguous": lambda y: F.group_norm(y.mT, 5),
}


@pytest.mark.parametrize("way", ["aot_eager", "exported"])
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("function", [one_step, one_branch])
def test_outside_inductor_a_result_has_eagers_memory(function, use, way):
    module = Program(lambda *args: USES[use](function(*args)))
    if way == "exported":
        run = export(module, example()).run_decompositions({}).module()
    else:
        run = torch.compile(module, backend=way, fullgraph=True)
    for flag in map(torch.tensor, (True, False)):
        x = swapped(2, 4, 5)
        result, expected = run(flag, x), USES[use](function(Python, flag, x))
        assert_close(result, expected)
        assert use != "returned" or result.stride() == expected.stride()


def test_so_has_a_carry():
    assert_agrees(torch.compile(Program(memory_in_the_body), backend="aot_eager", fullgraph=True), memory_in_the_body)


def test_the_memory_of_an_out_tensor_in_a_branch_is_as_eager_leaves_it():
    def gradient(x):
        return torch.ops.aten.mse_loss_backward.grad_input(x.new_ones(()), x, -x, 2, grad_input=x.new_empty(0))

    def function(x):
        return torch.cond(x.sum() > -1e9, gradient, lambda x: x.contiguous() * 2, (x,)).as_strided((6,), (1,))

    x = torch.randn(2, 3).t()
    with fakekernels.disabled():
        try:
            torch.compile(gradient, backend="eager", fullgraph=True)(x)
        except torch._dynamo.exc.Unsupported:
            pytest.skip("this release's Dynamo resizes no out tensor")
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), gradient(x).as_strided((6,), (1,)))


def test_an_out_tensor_that_stock_takes_for_contiguous_still_compiles_whole():
    def function(x, values, indices):
        return torch.ops.aten.sort.values_stable(x, stable=True, values=values.clone(), indices=indices.clone())

    args = torch.randn(4, 5), swapped(4, 5), swapped(4, 5).long()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)(*args)
    torch.testing.assert_close(compiled, function(*args), check_stride=True)
