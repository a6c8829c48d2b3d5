import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fakekernels
from fakekernels import crosscheck
from fakekernels.check.user import consequences
from tests import custom_ops as ops
from tests.support import metadata, python, swapped

# The function, its example's sizes, the operator to blame, the kind of fault and the layout that fits.
PLANTED = {
    "densifies": (ops.densifies, [(20, 30)], "densifies", "stride", "always contiguous"),
    "follows its input": (ops.follows, [(5, 6, 7)], "follows", "stride", "follows argument 0"),
    "column-major": (ops.column_major, [(3, 5, 5)], "column_major", "stride", "column-major"),
    "wrong dtype": (ops.widens, [(4, 5)], "widens", "dtype", "follows argument 0"),
    "wrong in backward": (ops.wrong_backward, [(4, 5)], "gradient", "stride", "follows argument 0"),
    "other sizes": (ops.product, [(4, 4), (4, 4)], "product", "stride", "column-major"),
    "two outputs": (
        ops.sorted_,
        [(4, 5)],
        "sorted",
        "stride",
        "output 0: follows argument 0; output 1: follows argument 0",
    ),
    "no fake": (ops.fakeless, [(4, 5)], "fakeless", "missing", "always contiguous"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_wrong_fake_is_found_from_one_contiguous_example_and_the_suggestion_cures_it(name):
    function, sizes, culprit, kind, layout = PLANTED[name]
    args = [torch.randn(each, requires_grad=name == "wrong in backward") for each in sizes]
    report = crosscheck(function, args)
    finding, *others = (each for each in report.findings if each.kind != "unit-stride")
    assert [each.kind for each in others] == ["size"] * (name == "other sizes")  # Its fake takes a vector for a matrix.
    assert not report.ok
    assert (finding.op, finding.layout) == (f"planted.{culprit}.default", layout)
    assert finding.kind == kind
    assert finding.consequence == (consequences.MAY_GO_WRONG if kind == "dtype" else consequences.CRASH)
    assert finding.repro in str(report)
    assert finding.suggestion in str(report)
    assert "fakekernels" not in finding.suggestion
    with pytest.raises(AssertionError, match="real"):
        exec(finding.repro, {})
    try:
        exec(finding.suggestion, {})
        exec(finding.repro, {})
        assert crosscheck(function, args, dynamic=True).ok
        assert crosscheck(function, [torch.randn(*(size + 2 for size in each)) for each in sizes]).ok
    finally:
        if culprit in ops.FAKES:
            torch.library.register_fake(f"planted::{culprit}", ops.FAKES[culprit])


def test_a_suggestion_breaks_no_call_that_was_right():
    def real(x, mode):
        return x.new_zeros(x.shape if mode == "same" else [x.numel() ** 2 % 7])

    schema = "(Tensor x, str mode) -> Tensor"
    fakes = {"strides": torch.empty_like, "sizes": lambda x: x.new_empty(3, 4)}
    for name, wrong in fakes.items():
        op = ops.define(
            f"modal_{name}", real, lambda x, mode, f=wrong: f(x) if mode == "same" else real(x, mode), schema
        )
        exec(crosscheck(op, (torch.ones(3, 4), "same")).findings[0].suggestion, {})
        assert crosscheck(
            lambda x, op=op: [op(x, mode) for mode in ("same", "other")], (swapped(5, 2),), variants=False
        ).ok


def test_a_repro_is_small_and_runs_in_a_process_of_its_own():
    (finding,) = crosscheck(ops.densifies, (torch.randn(200, 300),)).findings
    done = python("-c", finding.repro)
    assert "AssertionError" in done.stderr
    assert "200" not in finding.repro
    assert "float32[200, 300]" in finding.call


def test_it_says_so_when_no_layout_fits():
    (finding,) = crosscheck(ops.padded, (torch.randn(2, 3),)).findings
    assert (finding.layout, finding.suggestion) == ("no named layout fits", None)


def test_a_kernel_that_no_formula_fits_may_be_its_own_fake():
    op = ops.define("gapped", lambda x: x.new_zeros(*x.shape, 2)[..., 0], torch.empty_like)
    exec(crosscheck(op, (torch.randn(2, 3),)).findings[0].suggestion, {})
    assert crosscheck(op, (torch.randn(4, 5, 2),), variants=False).ok


@pytest.mark.parametrize("function", [ops.right, ops.all_nan, ops.insists, lambda x: ops.densifies(x.contiguous())])
def test_right_operators_give_no_finding(function):
    report = crosscheck(function, (torch.randn(3, 4, 5),), dynamic=True)
    assert report.ok, str(report)
    assert report.calls >= 1


def test_without_variants_only_the_given_layout_is_tried():
    assert crosscheck(ops.densifies, (torch.randn(3, 4),), variants=False).ok
    assert not crosscheck(ops.densifies, (swapped(3, 4),), variants=False).ok


def test_every_finding_is_collected_with_its_source_line():
    def function(x):
        y = ops.densifies(x)
        return y, ops.follows(x)

    first = function.__code__.co_firstlineno
    sources = [(each.op, each.source) for each in crosscheck(function, (torch.randn(3, 4),)).findings]
    assert sources == [
        ("planted.densifies.default", f"{__file__}:{first + 1}"),
        ("planted.follows.default", f"{__file__}:{first + 2}"),
    ]


def test_a_fault_in_generated_code_is_a_layout_change():
    with fakekernels.disabled():
        report = crosscheck(F.logsigmoid, (torch.randn(3, 4),))
    assert {each.consequence for each in report.findings if each.kind == "stride"} == {consequences.LAYOUT_CHANGE}


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: module(x)], ids=["module", "closure"])
def test_tensors_state_and_generators_are_left_as_they_were(wrap):
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(5, 4), nn.BatchNorm1d(3), nn.Dropout())
    x = torch.randn(2, 3, 5, requires_grad=True)

    def state():
        values = [x, *module.state_dict().values(), torch.get_rng_state()]
        return [each.tolist() for each in values], metadata(x), x._version, random.getstate()

    before = state()
    assert crosscheck(wrap(module), (x,)).ok
    assert state() == before
    assert all(each.grad is None for each in (x, *module.parameters()))


def test_a_graph_that_the_caller_holds_can_still_be_differentiated():
    weight = torch.randn(3, requires_grad=True)
    shared = weight.exp()
    assert crosscheck(lambda x: x * shared, (torch.randn(3),)).ok
    shared.sum().backward()
    torch.testing.assert_close(weight.grad, shared.detach())


def test_the_functions_own_failure_comes_through():
    with pytest.raises(RuntimeError, match="contiguous input"):
        crosscheck(ops.insists, (swapped(3, 4),))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"write \(x,\)"):
        crosscheck(ops.right, torch.randn(3))


@pytest.mark.slow
def test_compile_shows_the_crash_itself():
    def function(x):
        return ops.column_major(x) + 1

    report = crosscheck(function, (torch.randn(3, 4),), variants=False, compile=True)
    assert any(each.kind == "compile-error" and "stride" in each.fake for each in report.findings), str(report)
    assert crosscheck(ops.right, (torch.randn(3, 4),), compile=True).ok


def test_assert_fake_matches_raises_the_report():
    fakekernels.testing.assert_fake_matches(ops.right, (torch.randn(3, 4),))
    with pytest.raises(AssertionError, match="always contiguous"):
        fakekernels.testing.assert_fake_matches(ops.densifies, (torch.randn(3, 4),))
