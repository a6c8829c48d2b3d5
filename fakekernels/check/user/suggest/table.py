"""Observed calls as rows, on which candidate expressions are tried. An expression names the schema's parameters."""

from __future__ import annotations

import functools
import keyword
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from fakekernels.check.explain.repro import literal
from fakekernels.check.model.calls import Call
from fakekernels.compat import schema_of
from fakekernels.schemas import declared_type

Rows = tuple[int, ...]
Fit = Callable[[Rows], str | None]
FAILED = object()
_RESERVED = ("torch", "math", "sizes", "dims", "old", "each", "len", "range", "list", "sum", "existing_fake")
_MOST_CONDITIONS = 2


def scope_of(call: Call) -> dict[str, Any]:
    metas = (torch.empty_strided(meta.sizes, meta.strides, dtype=meta.dtype, device="meta") for meta in call.tensors)
    args, kwargs = call.bind(metas)
    parameters = schema_of(call.overload).arguments
    values = [*args, *(kwargs.get(each.name, _default(each)) for each in parameters[len(args) :])]
    return dict(zip(map(name_of, parameters), values, strict=True))


def name_of(parameter: torch.Argument) -> str:
    return parameter.name + "_" * (keyword.iskeyword(parameter.name) or parameter.name in _RESERVED)


def _default(parameter: torch.Argument) -> Any:
    """A schema holds a dtype as its number."""
    if type(parameter.default_value) is int and "ScalarType" in declared_type(parameter):
        return _dtypes_by_number()[parameter.default_value]
    return parameter.default_value


@functools.cache
def _dtypes_by_number() -> dict[int, torch.dtype]:
    dtypes = {
        each for each in vars(torch).values() if isinstance(each, torch.dtype) and not str(each).startswith("torch.q")
    }
    return {torch.ops.prim.dtype(torch.empty(0, dtype=each, device="meta")): each for each in dtypes}


def signature_of(call: Call) -> str:
    parts: list[str] = []
    for each in schema_of(call.overload).arguments:
        parts += ["*"] * (each.kwarg_only and "*" not in parts)
        parts.append(f"{name_of(each)}={literal(_default(each))}" if each.has_default_value() else name_of(each))
    return ", ".join(parts)


class Table:
    def __init__(self, scopes: Sequence[dict[str, Any]]) -> None:
        self.names = list(scopes[0])
        self._scopes = [{"torch": torch, "math": math, **each} for each in scopes]
        self._known: dict[str, dict[int, Any]] = {}
        self._code: dict[str, Any] = {}
        self.rows: Rows = tuple(range(len(scopes)))

    def value(self, expression: str, row: int, **extra: Any) -> Any:
        """FAILED if it raises."""
        known = {} if extra else self._known.setdefault(expression, {})
        if row not in known:
            code = self._code.get(expression) or self._code.setdefault(expression, compile(expression, "", "eval"))
            try:
                known[row] = eval(code, {**self._scopes[row], **extra})
            except Exception:
                known[row] = FAILED
        return known[row]

    def values(self, expression: str, rows: Rows) -> list[Any]:
        return [self.value(expression, row) for row in rows]

    def first(self, candidates: Iterable[str], rows: Rows, wanted: Sequence[Any]) -> str | None:
        return next((each for each in candidates if all(self.value(each, row) == wanted[row] for row in rows)), None)

    def named(self, kind: Any, rows: Rows, item: Any = None) -> list[str]:
        """The parameters that hold this type in every row; with `item`, lists of that."""

        def fits(value: Any) -> bool:
            is_kind = isinstance(value, kind) and (kind is not int or type(value) is int)
            return is_kind and (item is None or all(isinstance(each, item) for each in value))

        return [name for name in self.names if all(map(fits, self.values(name, rows)))]

    def tensors(self, rows: Rows) -> list[str]:
        lists = [f"{name}[0]" for name in self.named(list, rows, torch.Tensor)]
        filled = [each for each in lists if all(value is not FAILED for value in self.values(each, rows))]
        return [*self.named(torch.Tensor, rows), *filled]

    def conditions(self, rows: Rows) -> list[str]:
        """On options first: a kernel branches on those more often than on its tensors."""
        found = self.named(bool, rows) + [f"{name} is None" for name in self.names]
        found += [f"{name} == 0" for name in self.named((int, float), rows)]
        for name in self.names:
            options = {each for each in self.values(name, rows) if isinstance(each, (str, torch.dtype))}
            found += [f"{name} == {each!r}" for each in sorted(options, key=str)]
        for name in self.tensors(rows)[:2]:
            found += [f"{name}.ndim == {ndim}" for ndim in range(5)]
            found += [f"{name}.dtype == {each}" for each in sorted({*self.values(f"{name}.dtype", rows)}, key=str)]
            found += [f"{name}.numel() == 0", f"{name}.is_contiguous()"]
        return [each for each in found if {True, False} == set(self.values(each, rows))]

    def branching(self, fit: Fit, rows: Rows, depth: int = _MOST_CONDITIONS) -> str | None:
        """One expression that fits all rows, or a chain of them under conditions."""
        if (whole := fit(rows)) is not None or not depth:
            return whole
        parts = []
        for condition in self.conditions(rows):
            met, unmet = (tuple(row for row in rows if self.value(condition, row) is side) for side in (True, False))
            if (then := fit(met)) is not None:
                if (otherwise := fit(unmet)) is not None:
                    return f"{then} if {condition} else {otherwise}"
                parts.append((then, condition, unmet))
        if parts:  # The branch that explains most.
            then, condition, unmet = min(parts, key=lambda part: len(part[2]))
            if (otherwise := self.branching(fit, unmet, depth - 1)) is not None:
                return f"{then} if {condition} else {otherwise}"
        return None
