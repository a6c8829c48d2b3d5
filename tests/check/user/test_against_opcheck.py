"""Planted faults and right operators, with our verdict beside `torch.library.opcheck`'s, both on one example."""

import itertools
import os
from typing import NamedTuple

import pytest
import torch
from torch.library import get_ctx

from fakekernels import crosscheck, versions
from tests.custom_ops import define

ONE, TWO = "(Tensor x) -> Tensor", "(Tensor x, Tensor y) -> Tensor"
library, numbers = torch.library.Library("tabled", "FRAGMENT"), itertools.count()  # noqa: TOR901


def fresh(x, *rest):
    return x.new_empty(x.shape)


def copy(x, *rest):
    return fresh(x).copy_(x)


def positives(x):
    return x.new_zeros(int((x > 0).sum()))


def dynamic(x, **bounds):
    return x.new_empty(get_ctx().new_dynamic_size(**bounds))


def at_most_the_rows(x):
    out = dynamic(x)
    torch._check(out.shape[0] <= x.shape[0])
    return out


def only_four_columns(x):
    torch._check(x.ndim == 2 and x.shape[1] == 4)
    return fresh(x)


def through_numpy(context, grad):
    return torch.from_numpy(grad.numpy().copy())


class Row(NamedTuple):
    real: object
    fake: object
    kind: str | None  # Ours.
    opcheck_finds: bool
    schema: str = ONE
    args: tuple = ((3, 4),)  # A tuple stands for a random tensor of those sizes.
    backward: object = None
    is_plain: bool = False  # Defined without `custom_op`, which would catch some faults itself.
    requires_grad: bool = False


TABLE = {
    "no fake": Row(copy, None, "missing", True),
    "wrong size": Row(copy, lambda x: x.new_empty(x.shape[::-1]), "size", True),
    "wrong dtype": Row(lambda x: copy(x).double(), fresh, "dtype", True),
    "wrong stride": Row(lambda x: copy(x.mT).mT, fresh, "stride", True),
    "wrong offset": Row(lambda x: x.new_zeros(x.numel() + 1)[1:].view(x.shape), fresh, "offset", True),
    "wrong device": Row(copy, lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), "device", True),
    "one output too few": Row(
        lambda x: [copy(x), copy(x)], lambda x: [fresh(x)], "size", True, "(Tensor x) -> Tensor[]"
    ),
    "the fake reads data": Row(copy, lambda x: torch.from_numpy(x.numpy()), "too-strict", True),
    "undeclared mutation": Row(lambda x: copy(x.mul_(2)), fresh, "undeclared-mutation", True),
    "output aliases input": Row(
        lambda x: x.view(x.shape), lambda x: x.view(x.shape), "undeclared-alias", True, is_plain=True
    ),
    "outputs alias": Row(
        lambda x: (y := copy(x), y[:]),
        lambda x: (y := fresh(x), y[:]),
        "undeclared-alias",
        True,
        "(Tensor x) -> (Tensor, Tensor)",
        ((3, 4),),
        is_plain=True,
    ),
    "no autograd kernel": Row(copy, fresh, "autograd", True, is_plain=True, requires_grad=True),
    "untraceable backward": Row(copy, fresh, "compile-error", True, backward=through_numpy, requires_grad=True),
    "wrong number": Row(lambda x: x.ndim, lambda x: 7, "number", True, "(Tensor x) -> int"),
    "sizes of the example": Row(copy, lambda x: x.new_empty(3, 4), "size", False),
    "dtype of the example": Row(copy, lambda x: torch.empty(x.shape), "dtype", False),
    "rank of the example": Row(copy, lambda x: x.new_empty(x.shape[0], x.shape[1]), "size", False),
    "follows its input": Row(copy, torch.empty_like, "stride", False),
    "one order of four dims": Row(
        copy,
        lambda x: torch.empty_like(x) if x.ndim == 4 and x.permute(1, 3, 0, 2).is_contiguous() else fresh(x),
        "stride",
        False,
        args=((2, 3, 4, 5),),
    ),
    "size 1": Row(lambda x: copy(x.squeeze()), fresh, "size", False),
    "size 0": Row(lambda x: copy(x) if x.numel() else x.new_zeros(0), fresh, "size", False),
    "equal sizes mixed up": Row(lambda x: copy(x.transpose(0, -1)), fresh, "size", False, args=((4, 4),)),
    "no broadcasting": Row(lambda x, y: copy(x + y), fresh, "size", False, TWO, ((3, 4), (3, 4))),
    "no promotion": Row(
        lambda x, y: x.new_zeros(3, dtype=torch.result_type(x, y)),
        lambda x, y: x.new_empty(3),
        "dtype",
        False,
        TWO,
        ((3,), (3,)),
    ),
    "a flag is ignored": Row(
        lambda x, flat=False: copy(x.flatten() if flat else x),
        fresh,
        "size",
        False,
        "(Tensor x, bool flat=False) -> Tensor",
    ),
    "a float is ignored": Row(
        lambda x, s: x.new_zeros(int(x.numel() * s)),
        lambda x, s: x.new_empty(x.numel()),
        "size",
        False,
        "(Tensor x, float s) -> Tensor",
        ((3, 4), 1.0),
    ),
    "data decides the size": Row(
        lambda x: x.new_zeros(int((x != 0).sum())), lambda x: x.new_empty(x.numel()), "size", False
    ),
    "specialised size": Row(copy, lambda x: x.new_empty([int(n) for n in x.shape]), "specialised", False),
    "broken lower bound": Row(positives, lambda x: dynamic(x, min=1), "bound", False),
    "broken assertion": Row(
        lambda x: x.new_zeros(int((x > 0.99).sum())), at_most_the_rows, "bound", False, args=((9, 2),)
    ),
    "crash on another layout": Row(
        lambda x: copy(x) if x.is_contiguous() else os.abort(), fresh, "kernel-crash", False
    ),
    "contiguous": Row(copy, fresh, None, False),
    "pointwise": Row(torch.sin, torch.empty_like, None, False),
    "broadcasting": Row(torch.add, torch.add, None, False, TWO, ((3, 4), (4,))),
    "reduction": Row(
        lambda x, dim: copy(x.sum(dim)),
        lambda x, dim: fresh(x.sum(dim)),
        None,
        False,
        "(Tensor x, int dim) -> Tensor",
        ((3, 4), 1),
    ),
    "product of matrices": Row(
        torch.mm, lambda x, y: x.new_empty(x.shape[0], y.shape[1]), None, False, TWO, ((3, 4), (4, 5))
    ),
    "dynamic size": Row(positives, dynamic, None, False),
    "twice a dynamic size": Row(lambda x: positives(x).repeat(2), lambda x: dynamic(x).repeat(2), None, False),
    "insists on a size": Row(lambda x: x.new_zeros(x.shape), only_four_columns, None, False),
    "declared mutation": Row(
        lambda x: x.mul_(2) is None or None, lambda x: None, None, False, "(Tensor(a!) x) -> ()", is_plain=True
    ),
    "differentiable": Row(copy, fresh, None, False, backward=lambda context, grad: grad, requires_grad=True),
    "a number": Row(lambda x: x.numel(), lambda x: x.numel(), None, False, "(Tensor x) -> SymInt"),
    "a tensor for each row": Row(
        lambda x: [copy(y) for y in x], lambda x: [fresh(y) for y in x], None, False, "(Tensor x) -> Tensor[]"
    ),
}


def planted(row):
    name = f"op{next(numbers)}"
    if row.is_plain:
        library.define(name + row.schema)
        library.impl(name, row.real, "CPU")
        torch.library.register_fake(f"tabled::{name}", row.fake, lib=library)
        return getattr(torch.ops.tabled, name).default
    op = define(f"tabled_{name}", row.real, row.fake, row.schema)
    if row.backward:
        op.register_autograd(row.backward)
    return op


def arguments(row):
    return [torch.rand(each, requires_grad=row.requires_grad) if type(each) is tuple else each for each in row.args]


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLE)
def test_our_verdict_beside_opchecks(name):
    row = TABLE[name]
    op = planted(row)
    report = crosscheck(op, arguments(row), dynamic=row.kind == "specialised" or name == "insists on a size")
    theirs = torch.library.opcheck(op, tuple(arguments(row)), raise_exception=False)
    is_too_old = name == "wrong stride" and versions.TORCH < (2, 13)  # Their opcheck compares no strides.
    assert any(result != "SUCCESS" for result in theirs.values()) == (row.opcheck_finds and not is_too_old), theirs
    if row.kind is None:
        assert report.ok, str(report)
        return
    finding = next((each for each in report.findings if each.kind == row.kind), None)
    assert finding is not None, str(report)
    if row.kind != "kernel-crash":
        with pytest.raises((AssertionError, RuntimeError)):
            exec(finding.repro, {})
    if finding.suggestion:
        exec(finding.suggestion, {})
        exec(finding.repro, {})
    else:
        assert finding.layout.startswith("no fake cures this"), finding.layout


def test_the_table_is_as_large_as_the_docs_say():
    wrong = [row for row in TABLE.values() if row.kind]
    assert (len(wrong), sum(row.opcheck_finds for row in wrong), len(TABLE) - len(wrong)) == (31, 14, 12)
