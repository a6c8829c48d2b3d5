"""Programs whose results stock gets silently wrong. Each must be eager's, or else an error."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code
from torch.export import export
from torch.testing import assert_close

from tests.support import Call, aten, swapped

pytestmark = pytest.mark.slow
ROWS = torch.tensor([1, 2, 3])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def numbers(*sizes):
    return torch.arange(float(torch.Size(sizes).numel())).view(sizes)


def all_agree(functions, make=lambda: numbers(4, 6), **options):
    """In one graph, each on an input of its own. What becomes of the inputs' memory counts too."""

    def together(inputs):
        return [function(x) for function, x in zip(functions, inputs, strict=True)]

    ours, theirs = ([make() for _ in functions] for _ in range(2))
    assert_close(torch.compile(together, **options)(ours), together(theirs))
    assert_close([x._base for x in ours], [x._base for x in theirs])


UPDATES = [
    lambda x: x.t().copy_(x.t().flip(0)),
    lambda x: x.view(-1).copy_(x.view(-1).roll(1)),
    lambda x: x[1:].copy_(x[:-1].clone()),
    lambda x: x[:, 1:].add_(x[:, :-1].clone()),
    lambda x: x[:, :4].add_(x[:, :4].t().clone()),
    lambda x: x.index_put_((ROWS,), x[:-1].clone()),
    lambda x: x.index_add_(0, ROWS, x[:-1].clone()),
    lambda x: x.scatter_(0, ROWS[:, None].expand(3, 6), x[:-1].clone()),
    lambda x: torch._foreach_add_([x], [x.flip(1)]),
    lambda x: torch._foreach_copy_([x], [x.flip(1)]),
    lambda x: (y := x.cumsum(0), y[1:].copy_(y[:-1].clone()))[0],
]


@pytest.mark.by_release
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_update_that_reads_other_elements_of_its_target(dynamic):
    all_agree(UPDATES, fullgraph=True, dynamic=dynamic)


def test_one_that_reads_in_step_needs_no_copy():
    def step(x, y):
        torch._foreach_add_([x, y], [x.sin(), y * 2])

    _, (code,) = run_and_get_code(torch.compile(step), numbers(4, 6), numbers(5))
    assert "empty_strided_cpu(" not in code


@pytest.mark.by_release
def test_as_strided_on_a_view_reads_its_bases_memory():
    reads = [
        lambda x: (x * 2)[:1].as_strided((20,), (1,)) + 0,
        lambda x: (x * 2)[1:, 2:].as_strided((5,), (1,)) + 0,
        lambda x: (x * 1)[:, ::2].add_(1).as_strided((6,), (1,)) + 0,
    ]
    all_agree(reads, fullgraph=True)


@pytest.mark.by_release
@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda x: x.add_(1).as_strided((4, 3), (12, 2)) + 0, lambda: numbers(4, 12)[:, ::2]),
        (lambda x: x.add_(1).as_strided((6,), (1,)).mul_(2), lambda: numbers(4, 12)[:, ::2]),
        (lambda x: x.add_(1).as_strided((3,), (1,), 1) + 0, lambda: numbers(4, 6)[1]),
    ],
)
def test_as_strided_after_an_update_of_a_tensor_with_gaps(function, make):
    all_agree([function], make, backend="aot_eager")
    with pytest.raises(Exception, match="as_strided cannot be traced"):
        torch.compiler.reset()
        all_agree([function], make, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x * 2])
def test_as_strided_beyond_the_storage(prepare):
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.compile(lambda x: prepare(x).as_strided((8,), (1,)) + 0)(numbers(4))


def test_as_strided_beyond_the_storage_of_a_later_input():
    compiled = torch.compile(lambda x: x.as_strided((8,), (1,)) + 0, fullgraph=True)
    assert_close(compiled(numbers(8)[:4]), numbers(8))
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(numbers(4))


def test_mark_dynamic_keeps_eagers_check():
    def put(x, rows, values):
        return x.index_put((rows,), values)

    compiled, rows, values = torch.compile(put, fullgraph=True), torch.arange(4), numbers(4, 3)
    torch._dynamo.mark_dynamic(rows, 0)
    torch._dynamo.mark_dynamic(values, 0)
    for args in ((rows, values), (torch.arange(5), numbers(5, 3))):
        assert_close(compiled(torch.zeros(7, 3), *args), put(torch.zeros(7, 3), *args))
    with pytest.raises(RuntimeError, match="shape mismatch"):
        compiled(torch.zeros(7, 3), torch.arange(6), numbers(2, 3))


@pytest.mark.by_release
@pytest.mark.parametrize("count", [2, 3])
def test_indices_of_a_large_fractional_pool_behind_a_transpose(count):
    pool, samples = getattr(F, f"fractional_max_pool{count}d"), torch.rand(2, 3, count)

    def indices(x):
        return pool(x, 9 - 2 * count + 1, 2, None, True, samples)[1]

    x = swapped(2, 3, *(9, 8, 10)[:count])
    assert_close(torch.compile(indices)(x), indices(x))


@pytest.mark.by_release
@pytest.mark.parametrize("op", [aten._nnz, aten._nnz.default])
def test_the_nnz_operator(op):
    def mean(x):
        return x.to_dense().sum() / op(x)

    program, other = export(Call(mean), (torch.eye(4).to_sparse(),)).module(), torch.ones(4, 4).triu().to_sparse()
    assert_close(program(other), mean(other))


def facts_of_codes(x):
    codes = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8).view(-1)
    plain = codes.dequantize()
    return plain * codes.element_size() + (codes.dtype == torch.quint8) + codes.is_quantized + plain.element_size()


@pytest.mark.by_release
@pytest.mark.parametrize("strict", [True, False])
def test_the_dtype_of_a_quantized_tensor(strict):
    x = numbers(2, 3)
    assert_close(export(Call(facts_of_codes), (x,), strict=strict).module()(x), facts_of_codes(x))


def test_an_out_tensor_that_data_sizes_is_not_taken_for_empty():
    def count(x):
        outs = {"out0": torch.empty(0), "out1": torch.empty(0).long(), "out2": torch.empty(0).long()}
        return x * aten._unique2.out(x, True, True, True, **outs)[0].shape[0]

    x = torch.tensor([1.0, 2, 2, 3])
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(count, backend="eager", fullgraph=True)(x)
    assert_close(torch.compile(count, backend="eager")(x), count(x))


@pytest.mark.by_release
def test_operands_of_cond_with_gaps_or_symbolic_sizes():
    convolution = torch.nn.Conv2d(3, 16, 3)

    def either(flag, x):
        y = convolution(x)
        return torch.cond(flag, lambda y, z: y + z.sum(), lambda y, z: y * 2, (y, (y * 3)[..., ::2]))

    args = torch.tensor(True), torch.randn(2, 3, 6, 8)
    with torch.no_grad():
        assert_close(torch.compile(either, fullgraph=True, dynamic=True)(*args), either(*args))
