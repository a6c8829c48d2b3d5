"""Operator -> rule, with the devices it holds for.

Loading every rule would take longer than the import may. So `index.txt` lists the overloads that have one, and the
rules are loaded when the first is called.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from fakekernels.schemas import find_overload, out_names

INDEX_PATH = os.path.join(os.path.dirname(__file__), "kernels", "index.txt")
_EXACT_ERRORS = tuple(
    f"aten.{prefix}"
    for prefix in ("_fft", "linalg", "_linalg", "cholesky", "_cholesky", "geqrf", "ormqr", "lu_", "triangular_solve")
)


class Rule(NamedTuple):
    op: str  # Such as "aten.add.Tensor".
    function: Callable[..., Any]  # Takes every input in schema order, and any out= tensors as the list `out`.
    devices: frozenset[str]
    base: str  # The functional overload that an out= or in-place form derives from; otherwise `op`.
    cacheable: bool = True  # False if it resizes an argument, or depends on more than the cache's key holds.
    compiles: bool = True  # False if Inductor fails on the operator: torch.compile must break the graph there.
    dtypes: frozenset[torch.dtype] | None = None  # Those that it models, if more than the usual ones.

    @property
    def exact_errors(self) -> bool:
        """Whether it promises eager's very exception type, as the FFT and linear algebra rules do."""
        return self.op.startswith(_EXACT_ERRORS)


_rules: dict[str, Rule] = {}


def add(rule: Rule) -> None:
    if rule.op in _rules:
        raise ValueError(f"{rule.op} already has a rule")
    _rules[rule.op] = rule


@functools.cache
def all_rules() -> dict[str, Rule]:
    importlib.import_module("fakekernels.kernels.families")
    return _rules


@functools.cache
def _existing() -> frozenset[str]:
    """Names alone: making an OpOverload for each would cost more than the rest of the import."""
    return frozenset(torch._C._dispatch_get_all_op_names())


@functools.cache
def composites() -> frozenset[str]:
    """The qualified names of the overloads that are written in terms of others."""
    return frozenset(torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd"))


def runs_a_kernel(op: str) -> bool:
    """False if this torch lacks the overload, or breaks it up before a fake kernel could be asked."""
    name = qualified(op)
    return name in _existing() and (
        name not in composites() or torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")
    )


def read_index() -> list[str]:
    with open(INDEX_PATH, encoding="utf-8") as file:
        return [line.strip() for line in file if not line.startswith("#")]


@functools.cache
def _indexed() -> frozenset[str]:
    return frozenset(filter(runs_a_kernel, read_index()))


def ruled_overloads() -> frozenset[str]:
    return _indexed().union(_rules)


def has_rule(op: str) -> bool:
    return op in _indexed() or op in _rules


def breaks_graph(op: str) -> bool:
    """Whether torch.compile gets stock's answer, or none, in place of the rule's."""
    if (rule := all_rules().get(op)) is None:
        return False
    # Compiled code cannot give an out tensor a size that depends on data.
    resizes_by_data = out_names(find_overload(op)) and torch.Tag.dynamic_output_shape in find_overload(rule.base).tags
    return not rule.compiles or bool(resizes_by_data)


def dotted(qualified_name: str) -> str:
    """`aten::add.Tensor` as `aten.add.Tensor`, and `aten::relu` as `aten.relu.default`."""
    return qualified_name.replace("::", ".") + ("" if "." in qualified_name else ".default")


def qualified(op: str) -> str:
    return op.replace(".", "::", 1).removesuffix(".default")


def matches_overload(op: str, glob: str) -> bool:
    """`aten.add.Tensor` is matched with or without its namespace and its overload name."""
    packet = op.rpartition(".")[0]
    return any(fnmatchcase(name, glob) or fnmatchcase(name.partition(".")[2], glob) for name in (op, packet))


def glob_of(operator: Any) -> str:
    """For a name in any spelling, an operator, or the object that `torch.library.custom_op` returns."""
    return str(getattr(operator, "_opoverload", operator)).removeprefix("torch.ops.").replace("::", ".")
