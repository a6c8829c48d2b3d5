"""A trace is reused exactly where that is right: no guard of stock's is lost, and none is added that costs a call."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fakekernels
from tests.support import addressing, aten, nhwc


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def compiled(function, **options):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, backend=counter, fullgraph=True, **options), counter


def longs(*sizes):
    return torch.zeros(sizes, dtype=torch.int64)


ones = torch.ones
# A function, the arguments to trace with, and others that eager refuses.
OUTGROWN = {
    "gather": (lambda x, at: x.gather(1, at), (ones(7, 3), longs(4, 5)), (ones(7, 3), longs(9, 5))),
    "scatter": (
        lambda x, at, source: x.scatter(1, at, source),
        (ones(7, 3), longs(4, 5), ones(6, 8)),
        (ones(7, 3), longs(4, 9), ones(6, 8)),
    ),
    "index_add": (
        lambda x, at, source: x.index_add(0, at, source),
        (ones(7, 3), longs(4), ones(4, 3)),
        (ones(7, 3), longs(5), ones(4, 3)),
    ),
    "slice_scatter": (lambda x, y: x.slice_scatter(y, 0, 2), (ones(7), ones(5)), (ones(7), ones(6))),
    "kthvalue": (lambda x: x.kthvalue(4), (ones(6),), (ones(3),)),
    "convolution": (
        lambda x: F.conv1d(x, ones(2, 2, 5)),
        (ones(3, 2, 9),),
        (ones(3, 2, 4),),
    ),
    "maximum of a remainder": (lambda x: x[3:].amax(), (ones(6),), (ones(3),)),
    "a check beside a case": (
        lambda grad, x, at: aten.max_pool2d_with_indices_backward(grad, x, [3, 2], [], [1, 1], [1, 1], True, at),
        (ones(5, 2, 3, 4), ones(5, 2, 6, 6), longs(5, 2, 3, 4)),
        (ones(7, 2, 3, 4), ones(5, 2, 6, 6), longs(5, 2, 3, 4)),
    ),
    "cropping": (lambda x: F.pad(x, (-2, -2), "replicate"), (ones(2, 3, 9),), (ones(2, 3, 4),)),
}


@pytest.mark.parametrize("name", OUTGROWN)
def test_a_trace_is_not_reused_for_a_call_that_eager_refuses(name):
    function, example, refused = OUTGROWN[name]
    with pytest.raises((RuntimeError, IndexError)):
        function(*refused)
    graph = make_fx(function, tracing_mode="symbolic")(*example)
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    assert graph.shape_env.evaluate_guards_for_args(inputs, example)
    assert not graph.shape_env.evaluate_guards_for_args(inputs, refused)


def pad_to_8(x):
    return F.pad(x, (0, -x.shape[1] % 8))


def conv_and_norm(x):
    y = F.conv2d(x, ones(4, 3, 3, 3), stride=2)
    return F.batch_norm(y, None, None, training=True).relu()


def copy_of_expanded(x):
    rows = x[0].expand(x.shape[0] % 8, -1).clone()
    rows[:, 0] += torch.arange(x.shape[0] % 8)
    return rows


RESIZED = {
    "padding to a multiple": (pad_to_8, [torch.randn(3, 13), torch.randn(3, 16), torch.randn(4, 9)]),
    "padding from a multiple": (pad_to_8, [torch.randn(3, 16), torch.randn(3, 13)]),
    "convolution and batch norm": (conv_and_norm, [nhwc(2, 3, 9, 21), nhwc(5, 3, 30, 7), nhwc(2, 3, 8, 8)]),
    "a size that is 0 at first": (copy_of_expanded, [torch.randn(16, 4), torch.randn(19, 4)]),
}


@pytest.mark.parametrize("name", RESIZED)
def test_other_sizes_compile_no_more_often_than_on_stock(name):
    function, inputs = RESIZED[name]

    def compiles():
        run, counter = compiled(function, dynamic=True)
        for x in inputs:
            torch.testing.assert_close(run(x), function(x))
        return counter.frame_count

    with fakekernels.disabled():
        stock = compiles()
    assert compiles() <= stock


AUTO = Dim.AUTO
EXPORTED = {
    "convolution": (lambda x: F.conv2d(x, ones(6, 3, 7, 7)), [ones(2, 3, 16, 20)], [{2: AUTO, 3: AUTO}]),
    "convolution and batch norm": (conv_and_norm, [nhwc(2, 3, 9, 21)], [{0: AUTO, 2: AUTO, 3: AUTO}]),
    "padding to a multiple": (pad_to_8, [ones(3, 13)], [{1: AUTO}]),
    "a check that stock lacks": (
        lambda x, at, values: x.index_put((at,), values),
        [ones(9, 3), longs(4), ones(4, 3)],
        [None, {0: Dim("count")}, {0: Dim("rows")}],
    ),
    "a least size that stock lacks": (lambda x: x.multinomial(3), [ones(6)], [{0: Dim("classes")}]),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_program_has_stocks_ranges(name):
    function, args, dims = EXPORTED[name]

    def ranges():
        try:
            program = export(Call(function), tuple(args), dynamic_shapes=(tuple(dims),))
        except torch._dynamo.exc.UserError as error:
            return str(error).partition("Suggested fixes")[2]
        return sorted(map(str, program.range_constraints.values()))

    with fakekernels.disabled():
        stock = ranges()
    assert ranges() == stock


def test_export_suggests_the_least_size_of_a_convolution():
    with pytest.raises(torch._dynamo.exc.UserError, match=r"Suggested fixes:\s+h = Dim\('h', min=[78]"):
        export(nn.Conv2d(3, 6, 7), (ones(2, 3, 16, 20),), dynamic_shapes=({2: Dim("h", max=64)},))


def test_a_dim_marked_dynamic_is_not_fixed_by_a_check_that_stock_lacks():
    at = longs(4)
    torch._dynamo.mark_dynamic(at, 0)
    run, _ = compiled(lambda x, at: aten.put(x, at, ones(4)))
    with fakekernels.disabled():
        stock = run(torch.zeros(9), at)
    torch.compiler.reset()
    torch.testing.assert_close(run(torch.zeros(9), at), stock)


@pytest.mark.parametrize(
    "size",
    [lambda k: k % 8, lambda k: k % 2, lambda k: 7 - k % 8, lambda k: k // 10_000, lambda k: torch.sym_min(k, 1)],
)
def test_no_value_is_invented_for_an_expression_of_an_unbacked_size(size):
    def program(row, k):
        rows = row.expand(size(k), 4).clone()
        return rows, F.pad(row.new_empty(2, 3, size(k)), (0, 0), "replicate"), rows.amax(0)

    with FakeTensorMode(shape_env=(shape_env := ShapeEnv())):
        k = shape_env.create_unbacked_symint()
        torch._check(k >= 0)
        torch._check(size(k) >= 0)
        fakes = program(torch.empty(4), k)

    def at_example(value):
        return value if type(value) is int else int(value.node.expr.subs(k.node.expr, 30_003))

    made = [torch.empty_strided([*map(at_example, x.shape)], [*map(at_example, x.stride())]) for x in fakes]
    assert addressing(made) == addressing(program(torch.zeros(4), 30_003))


def test_export_takes_an_example_that_only_other_sizes_make_valid():
    def draw(weights, like):
        return weights.multinomial(like.shape[0])

    dims = (({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}),)
    program = export(Call(draw), (ones(2), ones(3)), dynamic_shapes=dims).module()
    assert program(ones(5), ones(4)).shape == (4,)


def test_resizing_an_out_tensor_adds_no_guard_that_stock_lacks():
    def guards():
        mode = FakeTensorMode(shape_env=ShapeEnv())
        extent = mode.from_tensor(torch.empty(5)).shape[0] - 2
        with mode, torch._dispatch.python.enable_python_dispatcher():
            with mode.shape_env.suppress_guards():
                x = torch.empty_strided([extent, extent], [2, 2 * extent])
            aten.clone.out(x, memory_format=torch.contiguous_format, out=torch.empty(0))
        return {str(each.expr) for each in mode.shape_env.guards}

    with fakekernels.disabled():
        stock = guards()
    assert guards() <= stock


@pytest.mark.parametrize("dim", [0, 1])
def test_unique_slices_do_not_rest_on_a_derived_size_being_1(dim):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    rows, columns = mode.from_tensor(ones(5, 3), static_shapes=False).shape
    symbol = columns.node.expr
    with mode:
        aten.unique_dim(torch.empty_strided((rows, columns - 2), (1, rows)), dim)
    assert [each.expr for each in mode.shape_env.guards if not each.expr.subs(symbol, 4)] == []


@pytest.mark.parametrize("length", [0, 3])
def test_an_out_tensor_that_data_leaves_empty_is_laid_out_anew(length):
    def select(size):
        return torch.masked_select(ones(3), ones(3, dtype=torch.bool), out=torch.empty_strided([size], [2]))

    mode = FakeTensorMode(shape_env=ShapeEnv())
    size = mode.shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    with mode:
        (stride,) = select(size).stride()
    assert stride.node.expr.subs(size.node.expr, length) == select(length).stride(0)


def test_an_out_form_traces_where_only_stocks_functional_form_asks_about_data():
    def gradients(padding):
        x, weight = (torch.empty(2, 2, 3, 3, 3, memory_format=torch.channels_last_3d) for _ in range(2))
        outs = {"out0": torch.empty_like(x), "out1": torch.empty_like(weight), "out2": torch.empty(2)}
        window = [1] * 3, [padding] * 3, [1] * 3, True, [0] * 3, 1
        return aten.convolution_backward.out(torch.empty_like(x), x, weight, [2], *window, [True] * 3, **outs)

    mode = FakeTensorMode(shape_env=ShapeEnv())
    with mode, torch._dispatch.python.enable_python_dispatcher():
        traced = gradients(mode.shape_env.create_unbacked_symint())
    assert list(map(addressing, traced)) == list(map(addressing, gradients(1)))
