"""Arguments and situations in which `crosscheck` must not pass a wrong fake."""

import collections
import dataclasses
import sys
import types

import pytest
import torch

import fakekernels
from fakekernels.check.user.watch.calls import Watch
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from tests.custom_ops import define, densifies
from tests.support import python


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: object


class Table(collections.abc.Mapping):
    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


CONTAINERS = {
    "dataclass": (Batch, lambda it: it.x),
    "nested": (lambda x: [Batch({"y": Batch(x)})], lambda it: it[0].x["y"].x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda it: it.x),
    "UserDict": (lambda x: collections.UserDict(x=x), lambda it: it["x"]),
    "Mapping": (lambda x: Table(x=x), lambda it: it["x"]),
    "dict subclass": (lambda x: type("Mine", (dict,), {})(x=x), lambda it: it["x"]),
    "proxy": (lambda x: types.MappingProxyType({"x": x}), lambda it: it["x"]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_tensors_in_containers_are_varied_in_copies(name):
    wrap, unwrap = CONTAINERS[name]
    given = wrap(x := torch.ones(3, 4))
    report = fakekernels.crosscheck(lambda it: densifies(unwrap(it)), (given,))
    assert ([each.kind for each in report.findings], unwrap(given) is x) == (["stride"], True)


def test_an_object_that_cannot_be_varied_is_named():
    (holder := type("Holder", (), {})()).x = torch.ones(3, 4)
    holder.itself = holder
    assert (
        "Not varied, as these cannot be copied: the tensors in Holder"
        in fakekernels.crosscheck(lambda it: densifies(it.x), (holder,)).notes
    )


@pytest.mark.parametrize(
    ("schema", "given", "fake"),
    [
        ("float eps=0.125", (0.7,), lambda x, eps: torch.empty_like(x)),
        ("str mode='fast'", ("exact",), lambda x, mode: torch.empty_like(x)),
        ("int[] dims=[0, 1]", ([1],), lambda x, dims: torch.empty_like(x)),
        ("int a=7, int b=9", (3, 3), lambda x, a, b=9: torch.empty_like(x)),
    ],
)
def test_a_fake_that_lacks_a_default_is_found_and_cured(schema, given, fake):
    op = define(
        f"default_{schema.split('=')[0].split()[1]}", lambda x, *_: x.clone(), fake, f"(Tensor x, {schema}) -> Tensor"
    )
    (finding,) = fakekernels.crosscheck(op, (torch.ones(3, 4), *given)).findings
    exec(finding.suggestion, {})
    assert (finding.kind, fakekernels.crosscheck(op, (torch.ones(3, 4),)).ok) == ("too-strict", True)


def test_a_functions_argument_is_tried_at_its_default():
    def function(x, mode="turned"):
        return densifies(x.contiguous().t() if mode == "turned" else x.contiguous())

    assert fakekernels.crosscheck(function, (torch.ones(3, 4), "plain")).findings


def test_a_workers_calls_are_seen():
    def function():
        return list(
            torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: densifies(torch.ones(2, 3).t()))
        )

    assert fakekernels.crosscheck(function, (), variants=False).findings


def test_a_function_that_exits_is_no_pass():
    report = fakekernels.crosscheck(lambda x: sys.exit((x + 1).ndim - 1), (torch.ones(2),))
    assert (report.ok, "called sys.exit(0)" in str(report)) == (False, True)
    done = python("-c", "import fakekernels, os; fakekernels.crosscheck(lambda: os._exit(0), ())")
    assert (done.returncode, "ended by os._exit" in done.stderr) == (1, True)


def test_a_compile_check_compiles_under_an_outer_watch():
    def differs(x):
        return x.t() + 1 if torch.compiler.is_compiling() else x + 1

    with seeing_everything(watch := Watch()), watch:
        report = fakekernels.crosscheck(differs, (torch.ones(3, 4),), variants=False, compile=True)
    assert [each.kind for each in report.findings] == ["size"]


def test_a_compile_check_that_compiles_nothing_is_no_pass():
    report = fakekernels.crosscheck(
        torch.compiler.disable(lambda x: x + 1), (torch.ones(2),), variants=False, compile=True
    )
    assert (report.ok, "nothing was compiled" in str(report)) == (False, True)
