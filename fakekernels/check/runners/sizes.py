"""Turns symbolic sizes into the numbers that they stand for, without guarding."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from fakekernels.check.model.calls import Outcome, TensorMeta


class SizeReader:
    """Reads sizes at the example, or where the symbols have `values`."""

    UNKNOWN = -1

    def __init__(self, mode: Any, values: dict[Any, Any] | None = None) -> None:
        self.shape_env = mode.shape_env
        self._is_example = values is None
        self._values = dict(values or {})
        self._learned: set[Any] = set()  # The symbols whose values follow from the real result beyond doubt.

    def learn(self, fakes: Sequence[Any], real: Outcome) -> None:
        """Gives each symbol that depends on data the value that the real result shows."""
        pairs: list[tuple[Any, Any]] = []
        for fake, output, number in zip(fakes, real.outputs, real.numbers or itertools.repeat(None), strict=False):
            if isinstance(fake, torch.Tensor) and isinstance(output, TensorMeta) and not fake.is_nested:
                pairs += zip(fake.shape, output.sizes, strict=False)
            elif type(number) is int:
                pairs.append((fake, number))
        unbacked = [(size.node.expr, actual) for size, actual in pairs if _is_unbacked_int(size)]
        for expression, actual in sorted(unbacked, key=lambda pair: not pair[0].is_Symbol):
            if unknown := sorted(self._at(expression).free_symbols, key=str):
                symbol, *others = unknown
                self._values |= dict.fromkeys(others, sympy.Integer(1))  # One size cannot tell several apart.
                self._values[symbol] = sympy.Integer(_solved(self._at(expression), symbol, actual))
                self._learned |= {symbol} if expression.is_Symbol else set()

    def _at(self, expression: Any) -> Any:
        return sympy.sympify(expression.xreplace({**self.shape_env.backed_var_to_val, **self._values}))

    def concrete(self, size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return size
        if self._is_example and size.node.hint is not None:
            return int(size.node.hint)
        try:
            value = self._at(size.node.expr)
        except (ZeroDivisionError, AssertionError):  # Torch's remainder takes no negative numbers.
            return self.UNKNOWN
        return int(value) if value.is_number else self.UNKNOWN

    def number(self, output: Any) -> Any:
        """None for a tensor, and for a number that depends on data."""
        if isinstance(output, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            return output.node.hint
        return output if isinstance(output, (int, float, complex)) else None

    def breach(self) -> str:
        """The range or assertion, if any, that keeps out what was learned."""
        for symbol in sorted(self._learned, key=str):
            value, bounds = self._values[symbol], self.shape_env.var_to_range[symbol]
            if value not in bounds:
                return f"a size in [{bounds.lower}, {bounds.upper}], which is {value}".replace("int_oo", "any")
            for each in self.shape_env.deferred_runtime_asserts.get(symbol, ()):
                is_decided = each.expr.free_symbols <= self._learned | self.shape_env.backed_var_to_val.keys()
                if is_decided and self._at(each.expr) is sympy.false:
                    return f"{each.expr}, where {symbol} is {value}"
        return ""


def _is_unbacked_int(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.hint is None


def _solved(expression: Any, symbol: Any, actual: int) -> int:
    """The value at which the expression, taken for monotonic, comes nearest to `actual`."""
    if expression.is_Symbol:
        return actual

    def at(value: int) -> int:
        return int(expression.xreplace({symbol: sympy.Integer(value)}))

    candidates = range(1024 * (actual + 1))
    try:
        sign = 1 if at(candidates[-1]) >= at(0) else -1
        return bisect.bisect_left(candidates, sign * actual, key=lambda value: sign * at(value))
    except (ZeroDivisionError, AssertionError, TypeError):
        return actual
