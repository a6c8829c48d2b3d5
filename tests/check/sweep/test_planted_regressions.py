"""`fakekernels check` finds by itself each kind of rule that makes a program worse than stock."""

import json

import pytest
import torch

from fakekernels.check.storage import fault_list
from fakekernels.check.storage.fault_list import OPEN, Entry
from fakekernels.kernels import catalogue
from fakekernels.layouts.symbolic import is_unbacked
from fakekernels.rules.results import Defer, contiguous_like, like
from tests.support import planted

TO_STOCK = Defer("planted")
GATHER, PAD, FLIP, CONVOLUTION = (
    catalogue.rule_for(f"aten.{name}.default", "cpu").function
    for name in ("gather", "constant_pad_nd", "flip", "convolution")
)


def on_examples(x):
    sizes = [size if type(size) is int else size.node.hint or 2 for size in x.shape]
    return x.new_empty(sizes)


def gather_without_guards(on, x, dim, index, sparse_grad):
    GATHER(on, on_examples(x), dim, on_examples(index), sparse_grad)
    return contiguous_like(index, x.dtype)


def pad_with_a_guard(on, x, amounts, value):
    for amount in amounts:
        is_unbacked(amount) or int(amount)
    return PAD(on, x, amounts, value)


def flip_with_invented_values(on, x, dims):
    """As if every remainder were that of a typical size, 0."""
    sizes = [0 if is_unbacked(size) and not size.node.expr.is_Symbol else size for size in x.shape]
    return FLIP(on, x, dims)._replace(sizes=sizes)


# The overload, its planted rule, the arguments of the check, and the kind of finding.
PLANTED = {
    "a lost guard": ("gather.default", gather_without_guards, ["gather", "--dynamic"], "lost-guard"),
    "an added guard": (
        "constant_pad_nd.default",
        pad_with_a_guard,
        ["constant_pad_nd", "--dynamic", "--rounds", 12],
        "added-guard",
    ),
    "an invented value": (
        "flip.default",
        flip_with_invented_values,
        ["flip", "--dynamic", "--rounds", 15],
        "lost-guard",
    ),
    "a fault in four dims": (
        "cumsum.default",
        lambda on, x, dim, dtype: like(x, dtype) if x.ndim == 4 else TO_STOCK,
        ["cumsum"],
        "stride",
    ),
}


def findings(cli, op, *args):
    status, output, _ = cli("check", "--rounds", 4, "--jobs", 1, *args, "--json", "-")
    return status, [each for each in json.loads(output)["findings"] if each["op"] == f"aten.{op}"]


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_regression_fails_the_check(cli, name):
    op, rule, args, kind = PLANTED[name]
    with planted(f"aten.{op}", rule):
        status, found = findings(cli, op, *args, "--fail-on", "regression")
        repro = next(each["repro"] for each in found if each["kind"] == kind and each["regression"])
        with pytest.raises(AssertionError, match=r"real|not reused"):
            exec(repro, {})
    assert status == 1
    exec(repro, {})


def test_stocks_wrong_roll_is_found_and_is_no_regression(cli, monkeypatch):
    op = "aten.roll.default"
    with planted(op, lambda on, x, shifts, dims: contiguous_like(x) if x.ndim > 3 and x.numel() else TO_STOCK):
        status, found = findings(cli, "roll.default", "roll")
        assert status == 1
        assert any(each["kind"] == "stride" and not each["regression"] for each in found)


@pytest.mark.slow
def test_conforming_to_a_wrong_fake_fails_the_compiled_check(cli):
    with planted("aten.flip.default", lambda on, x, dims: contiguous_like(x)):
        status, found = findings(cli, "flip.default", "flip", "--compile", "--rounds", 1, "--fail-on", "regression")
    assert (status, [(each["kind"], each["regression"]) for each in found]) == (1, [("stride", True)])


@pytest.mark.skipif(not torch._nnpack_available(), reason="this build has no NNPACK")
@pytest.mark.parametrize("culprit", ["the rule", "the cache"])
def test_ignoring_the_onednn_switch_fails_the_check(cli, monkeypatch, culprit):
    def rule(on, *args):
        return CONVOLUTION(on._replace(onednn=True) if culprit == "the rule" else on, *args)

    if culprit == "the cache":
        monkeypatch.setattr("fakekernels.hooks.serve.dispatch_cache.switches", lambda: ())
    with planted("aten.convolution.default", rule):
        status, found = findings(cli, "convolution.default", "own.convolutions", "--rounds", 1)
    assert status == 1
    assert any(each["kind"] == "stride" and "without oneDNN" in each["variant"] for each in found)


def test_an_open_entry_excuses_only_its_own_kind_and_no_regression(cli, monkeypatch):
    op = "aten.channel_shuffle.default"

    def status(rule, kinds):
        monkeypatch.setattr(fault_list, "load", lambda: [Entry(op, "cpu", "2.13", kinds, OPEN, "a reason")])
        with planted(op, rule):
            return cli("check", "nn.functional.channel_shuffle", "--rounds", 2, "--jobs", 1, "--fail-on", "unlisted")[0]

    every_kind = "aliasing,dtype,error-type,size,stride,too-lenient,too-strict,unit-stride,values"
    assert status(lambda on, x, groups: TO_STOCK, every_kind) == 0
    assert status(lambda on, x, groups: TO_STOCK, "too-lenient") == 1
    assert status(lambda on, x, groups: like(x, torch.float64), every_kind) == 1
