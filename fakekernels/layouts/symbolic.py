"""Comparisons of sizes that may be symbolic.

A layout is chosen on the sizes' example values, their hints, and then built from the symbols. Where other values
could change the choice, that is noted among the premises of the answer.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from fakekernels.layouts.premises import Bool, Undecided, is_known, note_case

Int = Any  # An int or a torch.SymInt; torch's own annotations call both `int`.
Ints = Sequence[Int]


def hint(value: Int) -> int:
    """A value by which to order dims. It is 0 or 1 only where the answer may rest on that."""
    if not isinstance(value, torch.SymInt):
        return value
    example = value.node.hint
    if example is None:
        example, is_guess = _stand_in(value.node)
        if is_guess and example < 2:
            raise Undecided
        return example
    if example < 2:
        note_case(value == example)
    return example


def example_of(value: Int) -> Int:
    """Unlike `hint`, this rests nothing on it. A size that depends on data stands for itself."""
    if not isinstance(value, torch.SymInt):
        return value
    return value.node.expr if value.node.hint is None else value.node.hint


def hints(values: Ints) -> list[int]:
    return [value if type(value) is int else hint(value) for value in values]


def examples(values: Ints) -> list[int]:
    """Unlike `hints`, this rests nothing on them, and never gives up."""
    numbers = ((each, each if isinstance(each, int) else each.node.hint) for each in values)
    return [_stand_in(each.node)[0] if number is None else number for each, number in numbers]


def _stand_in(node: Any) -> tuple[int, bool]:
    """For a size that depends on data, with whether it is a guess.

    A dense layout for many elements is one for 0 or 1 too, but not the reverse.
    """
    expression = node.expr.xreplace(node.shape_env.backed_var_to_val)
    if not (unknown := getattr(expression, "free_symbols", ())):
        return int(expression), False
    # Distinct values that leave remainders, so that few differences or remainders of such sizes come out below 2.
    numbers = {symbol: int("0" + "".join(filter(str.isdigit, symbol.name))) for symbol in unknown}
    return abs(int(expression.subs({symbol: 5040 * (1 + number) + 62 for symbol, number in numbers.items()}))), True


def is_unbacked(value: Any) -> bool:
    return isinstance(value, (torch.SymInt, torch.SymBool, torch.SymFloat)) and value.node.hint is None


def has_unit_example(sizes: Ints) -> bool:
    """Whether a symbolic one is 1 in the example, so that its hint would be a premise."""
    return any(type(size) is not int and size.node.hint == 1 for size in sizes)


def stays_one(size: Int) -> bool:
    """For a choice that changes only the stride of a size-1 dim, which is not worth a guard to an exported program."""
    return not (has_unit_example([size]) and torch.compiler.is_exporting()) and equals(size, 1)


def is_fresh(size: Int) -> bool:
    """Whether the present call has made this unbacked size."""
    return is_unbacked(size) and size.node.expr in size.node.shape_env.pending_fresh_unbacked_symbols


def surely(condition: Bool, *, is_order: bool = False) -> bool:
    """The condition at the example values, which becomes a premise. If it depends on data, the rule gives up."""
    if type(condition) is bool:
        return condition
    if condition.node.hint is None:
        if (answer := is_known(condition)) or is_known(torch.sym_not(condition)):
            return answer
        raise Undecided
    answer = bool(condition.node.hint)
    note_case(condition if answer else torch.sym_not(condition), is_order=is_order)
    return answer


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
    """The answer rests on the two staying equal, but never on their staying apart."""
    return is_identical(value, other) or (hint(value) == hint(other) and surely(value == other))


def is_empty(sizes: Ints) -> bool:
    """To choose a case by. A check needs `has_elements`, which holds at other sizes too."""
    return any(size == 0 if type(size) is int else _is_zero(size) for size in sizes)


def _is_zero(size: Int) -> bool:
    """This rests nothing on a size being 1."""
    return example_of(size) != 1 and hint(size) == 0


def has_elements(sizes: Ints) -> Bool:
    result: Bool = True
    for size in sizes:
        if type(size) is int:
            if size == 0:
                return False
        elif not size.node.expr.is_positive:
            result = result & (size != 0)
    return result


def is_not_negative(value: Int) -> Bool:
    """Spares the symbolic comparison for a size, or a product of sizes."""
    return (isinstance(value, torch.SymInt) and value.node.expr.is_nonnegative) or value >= 0


def implies(one: Bool, other: Bool) -> Bool:
    return True if one is False or other is True else other if one is True else torch.sym_not(one) | other


def is_less(one: Int, other: Int) -> bool:
    """Orders two strides. That is a premise only if neither is a multiple of the other."""
    if type(one) is int and type(other) is int:
        return one < other
    answer = hint(one) < hint(other)
    small, large = (one, other) if answer else (other, one)
    if _is_multiple(_expression(large), _expression(small)):
        return answer
    if is_unbacked(one) or is_unbacked(other):
        raise Undecided
    return surely(one < other, is_order=True)


def steps_down(sizes: Ints, strides: Ints) -> bool:
    """Whether each stride but 0 is a multiple of the next, whatever values the symbols take."""
    steps = [_expression(stride) for size, stride in zip(sizes, strides, strict=True) if not is_identical(size, 1)]
    pairs = itertools.pairwise(step for step in steps if step != 0)
    return all(outer != inner and _divides(inner, outer) for outer, inner in pairs)


def _divides(small: Any, large: Any) -> bool:
    return large % small == 0 if type(small) is type(large) is int else _is_multiple(large, small)


def _expression(value: Int) -> Any:
    return value if type(value) is int else value.node.expr


@functools.lru_cache(maxsize=4096)
def _is_multiple(large: Any, small: Any) -> bool:
    if small in (0, 1) or large == small:
        return True
    if type(large) is int:
        return False
    # Strides over derived sizes are polynomials, whose common factor shows only once they are divided.
    quotient = _taken_as_filled(large) / _taken_as_filled(small)
    return bool(quotient.as_numer_denom()[1] == 1 or quotient.cancel().as_numer_denom()[1] == 1)


def _taken_as_filled(stride: Any) -> Any:
    """Without the `max(1, size)` that steps over an empty dim."""
    if type(stride) is int:
        return stride
    return stride.replace(lambda each: _is_a(each, "Max") and each.args[:-1] == (1,), lambda each: each.args[1])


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


def exact_quotient(count: Int, divisor: Int) -> Int | None:
    """If every factor of a symbolic divisor is one of the count's. Torch's own division would expand them all."""
    if type(count) is int or type(divisor) is int or not divisor.node.hint:
        return None
    numerator, denominator = (count.node.expr / divisor.node.expr).as_numer_denom()
    if denominator != 1:
        return None
    return count.node.shape_env.create_symintnode(numerator, hint=count.node.hint // divisor.node.hint)


def without_idle_max(size: Int) -> Int:
    """Padding to whole steps is `max(0, step * ceil(size / step) - size + c)`. Each layer would triple its terms."""
    if type(size) is int or size.node.hint is None:
        return size
    terms = size.node.expr.args if size.node.expr.is_Add else ()
    idle = {each: each.args[1] for each in terms if _is_a(each, "Max") and each.args[:-1] == (0,)}
    idle = {each: amount for each, amount in idle.items() if _only_rounds_up(amount)}
    return size.node.shape_env.create_symintnode(size.node.expr.xreplace(idle), hint=size.node.hint) if idle else size


def _only_rounds_up(amount: Any) -> bool:
    for term, factor in amount.as_coefficients_dict().items():
        if factor > 0 and _is_a(term, "CeilToInt") and _is_a(term.args[0], "IntTrueDiv"):
            dividend, step = term.args[0].args
            least = amount - factor * term + factor / step * dividend
            if step.is_Integer and least.is_number and least >= 0:
                return True
    return False


def _is_a(expression: Any, name: str) -> bool:
    """By name, so that importing the rules needs no sympy."""
    return type(expression).__name__ == name


def cancelled(ones: Ints, others: Ints) -> tuple[list[Int], list[Int]]:
    """Two lists of factors, without the nonzero ones that they share."""
    left, right = list(ones), []
    for factor in others:
        position = next((at for at, each in enumerate(left) if is_identical(each, factor)), None)
        if position is None or is_empty([factor]):
            right.append(factor)
        else:
            del left[position]
    return left, right
