"""A result whose strides were mispredicted is copied. Eager gives each expected value."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import fakekernels
from fakekernels.mending import WrongStridesWarning
from tests.support import nhwc, output_of, swapped

pytestmark = pytest.mark.slow
library = torch.library.Library("mended", "FRAGMENT")  # noqa: TOR901
numbers = itertools.count()


@pytest.fixture(autouse=True)
def aliasing_only_warns():
    """As it does for users. Torch makes it an error where the variable CI is set."""
    with torch._functorch.config.patch(error_on_custom_op_aliasing=False):
        yield


def define(real, fake=lambda x: x.new_empty(x.shape), schema="(Tensor x) -> Tensor"):
    name = f"op{next(numbers)}"
    library.define(name + schema)
    library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"mended::{name}", fake, lib=library)
    torch.compiler.reset()
    return getattr(torch.ops.mended, name).default


def doubling():
    return define(lambda x: x * 2)


def mends(function, *args, **options):
    with pytest.warns(WrongStridesWarning) as caught:
        assert_close(torch.compile(function, fullgraph=True, **options)(*args), function(*args))
    return [str(each.message) for each in caught if each.category is WrongStridesWarning]


@pytest.mark.by_release
def test_it_warns_once_with_the_operator_both_layouts_and_the_command():
    op = doubling()
    (message,) = mends(lambda x: op(x).sin() + op(x + 1), swapped(4, 6))
    assert all(each in message for each in (str(op), "(1, 4)", "(6, 1)", "fakekernels run", "--namespace mended"))


@pytest.mark.by_release
def test_results_in_tuples_and_lists_at_dynamic_sizes():
    op = define(
        lambda x: (x.sum(0), [x * 2, x * 3]),
        lambda x: (x.new_empty(x.shape[1]), [x.new_empty(x.shape), x.new_empty(x.shape)]),
        "(Tensor x) -> (Tensor, Tensor[])",
    )

    def function(x):
        total, (twice, thrice) = op(x)
        return (twice + total).view(-1), thrice

    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    with pytest.warns(WrongStridesWarning):
        for x in (swapped(4, 6), swapped(7, 3), torch.randn(2, 5)):
            assert_close(compiled(x), ((x * 2 + x.sum(0)).reshape(-1), x * 3))


@pytest.mark.by_release
def test_a_returned_result_has_eagers_layout():
    op, x = doubling(), swapped(4, 6)
    for function in (lambda x: op(x), lambda x: op(x).contiguous()):  # Inductor gets one graph for both.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", WrongStridesWarning)
            assert_close(torch.compile(function)(x), function(x), check_stride=True)
    other = doubling()
    assert mends(lambda x: (y := other(x), y.t()), x)


def test_a_backward_graph():
    forward, backward = define(lambda x: (x * 2).contiguous()), define(lambda x: (x * 2).t().contiguous().t())
    torch.library.register_autograd(forward, lambda ctx, grad: backward(grad), lib=library)
    x = torch.randn(4, 6, requires_grad=True)
    loss = torch.compile(lambda x: forward(x.sin()).cos().sum())(x)
    with pytest.warns(WrongStridesWarning, match=str(backward)):
        assert_close(torch.autograd.grad(loss, x), torch.autograd.grad((x.sin() * 2).cos().sum(), x))


def test_a_size_that_depends_on_data():
    op = define(
        lambda x: x[x[:, 0] > 0].t().contiguous().t(),
        lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1]),
    )
    assert mends(lambda x: op(x) + 1, torch.randn(20, 3))


def test_within_a_branch():
    op = doubling()
    assert mends(lambda p, x: torch.cond(p, lambda x: op(x) + 1, torch.sin, (x,)), torch.tensor(True), swapped(4, 6))


def test_results_that_share_a_private_buffer_or_are_misaligned():
    op = define(
        lambda x: torch.cat([x.new_ones(4, 1), x, x * 2], 1)[:, 1:].chunk(2, 1),
        lambda x: (x.new_empty(x.shape), x.new_empty(x.shape)),
        "(Tensor x) -> (Tensor, Tensor)",
    )
    assert mends(lambda x: torch.sub(*op(x)), torch.randn(4, 6))
    shifted = define(lambda x: torch.cat([x[:1], x])[1:])
    with config.patch(alignment_asserts=True):
        assert mends(lambda x: shifted(x * 2) + 1, torch.randn(5))


def test_an_unforeseen_conjugate_bit():
    op = define(lambda x: (x * 2).conj(), torch.empty_like)
    assert mends(lambda x: op(x).imag * 2, torch.randn(4, dtype=torch.cfloat))


def test_the_operators_own_tensor_is_left_as_it_was():
    kept = swapped(4, 6)
    op, before = define(lambda x: kept), kept.clone()
    assert mends(lambda x: op(x) + x, torch.randn(4, 6))
    assert kept.stride() == (1, 4) and torch.equal(kept, before)


def test_with_inductors_assertions_off_it_was_a_wrong_value():
    op = doubling()
    with config.patch(size_asserts=False):
        assert mends(lambda x: op(x) + 1, swapped(4, 6))


@pytest.mark.by_release
@pytest.mark.parametrize(
    ("real", "fake", "reason"),
    [
        (lambda x: x[1:] * 2, torch.empty_like, "the sizes differ"),
        (lambda x: x.double(), torch.empty_like, "the dtypes differ"),
        (lambda x: x.t(), torch.empty_like, "shares its memory with an input"),
        (lambda x: x * 2, lambda x: x.new_empty(4).expand(4, 4), "elements overlap"),
    ],
)
def test_what_a_copy_cannot_mend_raises_with_the_same_help(real, fake, reason):
    op = define(real, fake)
    with pytest.raises((AssertionError, RuntimeError), match=f"{op} returned.*{reason}.*fakekernels run"):
        torch.compile(lambda x: op(x) + 1)(torch.randn(4, 4))


def test_as_strided_would_read_other_elements_of_a_copy_but_unfold_would_not():
    op, x = doubling(), swapped(4, 6)
    with pytest.raises(AssertionError, match="as_strided reads its memory"):
        torch.compile(lambda x: op(x).sin().as_strided((5,), (2,)) + 1)(x)
    assert mends(lambda x: op(x).unfold(1, 2, 2) + 1, x)


def test_a_wrong_dtype_that_nothing_reads_runs_wherever_it_does_on_stock():
    op, x = define(lambda x: x.double(), torch.empty_like), torch.randn(4)

    def outcome():
        torch.compiler.reset()
        try:
            return torch.compile(op)(x).dtype
        except RuntimeError:
            return None

    ours = outcome()
    with fakekernels.disabled():
        assert outcome() == ours


def test_it_is_skipped_by_name():
    op = doubling()
    fakekernels.enable(skip="mending")
    with pytest.raises(AssertionError, match="stride"):
        torch.compile(lambda x: op(x) + 1)(swapped(4, 6))


def test_with_no_rule_it_serves_aten():
    fakekernels.enable(skip="rules")
    torch.compiler.reset()
    x, pad = nhwc(2, 3, 5, 6).requires_grad_(), lambda x: F.pad(x, (1, 1, 1, 1), "replicate").square().sum()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WrongStridesWarning)
        assert_close(torch.autograd.grad(torch.compile(pad)(x), x), torch.autograd.grad(pad(x), x))


def test_the_checker_still_reports_the_fault():
    op = doubling()
    report = fakekernels.crosscheck(op, (swapped(4, 6),), compile=True)
    assert {each.kind for each in report.findings} >= {"stride", "compile-error"}


def test_a_right_prediction_runs_no_more_than_stocks_assertions():
    op = define(lambda x: x * 2, torch.empty_like)
    _, (code,) = run_and_get_code(torch.compile(lambda x: op(op(x))), swapped(4, 6))
    assert code.count("assert_size_stride(buf") + code.count("assert_tensor_metadata(buf") == 2
    assert all(line.startswith(" " * 12) for line in code.splitlines() if "fakekernels" in line)


PROGRAM = """
    import fakekernels, torch, warnings
    from torch._dynamo.utils import counters

    @torch.library.custom_op("mine::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(lambda x: x.new_empty(x.shape))
    x = torch.randn(4, 6).t()
    with warnings.catch_warnings(record=True) as caught:
        torch.testing.assert_close(torch.compile(lambda x: double(x) + 1)(x), x * 2 + 1)
    print(counters["inductor"]["fxgraph_cache_hit"], sum("mine.double" in str(each.message) for each in caught))
"""


def test_a_graph_from_the_cache(tmp_path):
    runs = [output_of(PROGRAM, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["0 1", "1 1"]


def test_the_cpp_wrapper(capfd):
    op, viewing, x = doubling(), define(lambda x: x.t() if x[0, 0] < 0 else x.clone(), torch.empty_like), swapped(4, 4)
    function = lambda x, y: (op(x) + 1, viewing(y) + 1, torch.linalg.qr(x).R)  # noqa: E731
    compiled = torch.compile(function, options={"cpp_wrapper": True})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(compiled(x, torch.ones(4, 4)), function(x, torch.ones(4, 4)))
    assert f"{op} returned" in capfd.readouterr().err + "".join(str(each.message) for each in caught)
    with pytest.raises(RuntimeError, match="shares its memory with an input"):
        compiled(x, -torch.ones(4, 4))
