"""Reads PyTorch's lists of exemptions: from the wheel, from our copy of their names, or from a checkout.

Their files are parsed and never run.
"""

from __future__ import annotations

import ast
import csv
import enum
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from fakekernels.errors import UsageError


class Comparison(enum.Enum):
    """The one that a list switches off."""

    OVERLOAD = "fake strides of the overload, in several layouts"
    FORWARD = "fake strides of each call that the samples make"
    BACKWARD = "fake metadata of each call, forward and backward"
    ASSERTIONS = "compiled, with the size assertions on"
    COMPILED = "strides of compiled results"


COMPARISONS = {
    "fake_incorrect_kernels": Comparison.OVERLOAD,
    "maybe_skip_size_asserts": Comparison.ASSERTIONS,
    "CHECK_STRIDES_SKIPS": Comparison.OVERLOAD,
    "inductor_skip_exact_stride": Comparison.COMPILED,
    "inductor_skip_exact_stride_cpu": Comparison.COMPILED,
    "fake_backward_xfails": Comparison.BACKWARD,
    "fake_tensor_stride_failing_ops": Comparison.FORWARD,
}
_IN_WHEEL = {
    "fake_incorrect_kernels": "_inductor/ir.py",
    "maybe_skip_size_asserts": "testing/_internal/inductor_utils.py",
}


class Exemptions(NamedTuple):
    name: str
    source: str
    entries: list[str] | None  # None if the source has no such list.


def all_lists(checkout: Path | None = None) -> list[Exemptions]:
    wheel = Path(torch.__file__).parent
    found = [
        Exemptions(name, f"torch/{file} of this wheel", _read(wheel / file, name)) for name, file in _IN_WHEEL.items()
    ]
    with open(Path(__file__).with_name("lists.tsv"), encoding="utf-8", newline="") as table:
        _, *rows = csv.reader(table, delimiter="\t")
    if checkout is None:
        return found + [Exemptions(name, f"{file}, {date}", entries.split()) for name, file, date, entries in rows]
    if not any((checkout / file).is_file() for _, file, *_ in rows):
        raise UsageError(f"{checkout} is no checkout of PyTorch: it has no {rows[0][1]}, nor another file with a list")
    return found + [Exemptions(name, str(checkout / file), _read(checkout / file, name)) for name, file, *_ in rows]


def _read(path: Path, name: str) -> list[str] | None:
    if not path.is_file():
        return None
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    lists: dict[str, list[str]] = {}
    statements = (each for each in ast.walk(tree) if isinstance(each, ast.stmt))
    for node in sorted(statements, key=lambda each: each.lineno):
        if isinstance(node, ast.FunctionDef) and node.name == name:  # It tests an operator's name against a tuple.
            tests = (each for each in ast.walk(node) if isinstance(each, ast.Compare) and type(each.ops[0]) is ast.In)
            lists[name] = [entry for each in tests for entry in _entries(each.comparators[0], lists)]
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)) and node.value:
            target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            earlier = lists.get(target, []) if isinstance(node, ast.AugAssign) else []
            lists[target] = [*earlier, *_entries(node.value, lists)]
    return list(dict.fromkeys(lists[name])) if name in lists else None


def _entries(node: ast.expr, lists: Mapping[str, list[str]]) -> Iterator[str]:
    parts: list[ast.expr] = []
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Attribute) and (spelt := ast.unparse(node).removeprefix("torch.ops.")).startswith(
        "aten."
    ):
        yield spelt
    elif isinstance(node, ast.Name):
        yield from lists.get(node.id, ())
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("skip", "xfail"):  # An OpInfo and its variant.
        yield ".".join(filter(None, (each for part in node.args for each in _entries(part, lists))))
    elif isinstance(node, ast.Call):
        parts = node.args
    elif isinstance(node, (ast.Set, ast.Tuple, ast.List)):
        parts = node.elts
    elif isinstance(node, ast.BinOp) and isinstance(node.op, (ast.BitOr, ast.Add)):
        parts = [node.left, node.right]
    elif isinstance(node, (ast.SetComp, ast.ListComp, ast.GeneratorExp)):
        parts = [node.generators[0].iter]
    for part in parts:
        yield from _entries(part, lists)
