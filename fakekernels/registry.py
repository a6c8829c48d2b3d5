"""Operator -> rule, with the devices it holds for."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

_EXACT_ERRORS = tuple(
    f"aten.{prefix}"
    for prefix in ("_fft", "linalg", "_linalg", "cholesky", "_cholesky", "geqrf", "ormqr", "lu_", "triangular_solve")
)


class Rule(NamedTuple):
    op: str  # Such as "aten.add.Tensor".
    function: Callable[..., Any]  # Takes every input in schema order, and any out= tensors as the tuple `out`.
    devices: frozenset[str]
    base: str  # The functional overload that an out= or in-place form derives from; otherwise `op`.
    cacheable: bool = True  # False if the answer depends on global flags, or resizes an argument.

    @property
    def exact_errors(self) -> bool:
        """Whether it promises eager's very exception type, as the FFT and linear algebra rules do."""
        return self.op.startswith(_EXACT_ERRORS)


RULES: dict[str, Rule] = {}


def add(rule: Rule) -> None:
    if rule.op in RULES:
        raise ValueError(f"{rule.op} already has a rule")
    RULES[rule.op] = rule


def has_rule(op: str) -> bool:
    return op in RULES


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
