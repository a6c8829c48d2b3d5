"""Comparisons of sizes that may be symbolic.

A layout is chosen on the sizes' example values, their hints, and then built from the symbols. A guard is added
only where other values could change the choice.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

Int = Any  # An int or a torch.SymInt; torch's own annotations call both `int`.
Bool = Any  # A bool or a torch.SymBool.
Ints = Sequence[Int]

# Stands in for a size that depends on data: neither 0 nor 1, and divisible by much.
_TYPICAL_SIZE = 5040


def hint(value: Int) -> int:
    if not isinstance(value, torch.SymInt):
        return value
    example = value.node.hint
    return _typical_value(value.node) if example is None else example


def hints(values: Ints) -> list[int]:
    return [value if type(value) is int else hint(value) for value in values]


def _typical_value(node: Any) -> int:
    expression = node.expr.xreplace(node.shape_env.backed_var_to_val)
    # Distinct values, so that a difference of two such sizes is not taken for zero.
    unknown = getattr(expression, "free_symbols", ())
    values = {symbol: _TYPICAL_SIZE * (1 + int("0" + "".join(filter(str.isdigit, symbol.name)))) for symbol in unknown}
    return abs(int(expression.subs(values) if values else expression))


def is_unbacked(value: Any) -> bool:
    return isinstance(value, (torch.SymInt, torch.SymBool, torch.SymFloat)) and value.node.hint is None


def surely(condition: Bool) -> bool:
    """The condition, guarded on; false if it depends on data."""
    if type(condition) is bool:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_identical(one: Int, other: Int) -> bool:
    """Equal on their face, whatever values the symbols take."""
    if type(one) is int:
        return one == (other if type(other) is int else other.node.expr)
    return bool(one.node.expr == (other if type(other) is int else other.node.expr))


def same(one: Int, other: Int) -> Bool:
    return is_identical(one, other) or one == other


def all_same(ones: Ints, others: Ints) -> Bool:
    if len(ones) != len(others):
        return False
    result = True
    for one, other in zip(ones, others, strict=True):
        if not is_identical(one, other):
            result = result & (one == other)
    return result


def equals(value: Int, other: Int) -> bool:
    """Guards that the two stay equal, but never that they stay apart."""
    return is_identical(value, other) or (hint(value) == hint(other) and surely(value == other))


def is_empty(sizes: Ints) -> bool:
    return any(size == 0 if type(size) is int else hint(size) == 0 and surely(size == 0) for size in sizes)


def is_less(one: Int, other: Int) -> bool:
    """Orders two strides, with a guard only if neither is a multiple of the other."""
    if type(one) is int and type(other) is int:
        return one < other
    answer = hint(one) < hint(other)
    small, large = (one, other) if answer else (other, one)
    if is_unbacked(one) or is_unbacked(other) or _is_multiple(_expression(large), _expression(small)):
        return answer
    return bool(one < other)


def _expression(value: Int) -> Any:
    return value if type(value) is int else value.node.expr


@functools.lru_cache(maxsize=4096)
def _is_multiple(large: Any, small: Any) -> bool:
    if small in (0, 1) or large == small:
        return True
    return type(large) is not int and bool((large / small).as_numer_denom()[1] == 1)


def times(one: Int, other: Int) -> Int:
    """A product that spares the symbolic arithmetic for a factor of 1."""
    if type(one) is int and one == 1:
        return other
    return one if type(other) is int and other == 1 else one * other


def product(values: Ints) -> Int:
    return functools.reduce(times, values, 1)


def at_least_one(size: Int) -> Int:
    if type(size) is int:
        return size or 1
    return size if size.node.hint else torch.sym_max(size, 1)


def smaller(one: Int, other: Int) -> Int:
    return one if is_identical(one, other) else torch.sym_min(one, other)


def larger(one: Int, other: Int) -> Int:
    return one if is_identical(one, other) else torch.sym_max(one, other)


def with_size(sizes: Ints, dim: int, size: Int) -> list[Int]:
    return [*sizes[:dim], size, *sizes[dim + 1 :]]


def swapped(values: Ints, one: int, other: int) -> list[Int]:
    result = list(values)
    result[one], result[other] = result[other], result[one]
    return result


def any_unbacked(*values: Int) -> bool:
    return any(type(value) is not int and is_unbacked(value) for value in values)


def cancelled(ones: Ints, others: Ints) -> tuple[list[Int], list[Int]]:
    """Two lists of factors, without the nonzero ones that they share."""
    left, right = list(ones), []
    for factor in others:
        position = next((at for at, each in enumerate(left) if is_identical(each, factor)), None)
        if position is None or hint(factor) == 0:
            right.append(factor)
        else:
            del left[position]
    return left, right
