"""Decides which of a rule's premises become guards.

The trace must be reused nowhere that stock's is not, unless it is right there, and everywhere that stock's rightly is.
Most answers rest on nothing, or on checks whose guards keep out only calls that eager refuses. For any other, stock's
fake runs too and adds its guards. Ours are added only if its answer is wrong.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import expression_as_made, guard, has_symbolic_sizes, tree_leaves
from fakekernels.layouts.premises import Bool, Premises, is_known
from fakekernels.layouts.symbolic import (
    Ints,
    all_same,
    example_of,
    has_unit_example,
    implies,
    is_fresh,
    is_unbacked,
    same,
)
from fakekernels.rules.results import Resized, Sparse, Spec, View, WithEffects, spec_of


class _Settled:
    """What need not be looked at again. A ShapeEnv only ever gains knowledge."""

    def __init__(self) -> None:
        self.sizes: set[Any] = set()  # Known to be neither 0 nor 1.
        self.questions: set[Any] = set()  # Put to stock, after which the rule's answer needed no guard.


_settled: weakref.WeakKeyDictionary[Any, _Settled] = weakref.WeakKeyDictionary()
_NO_ANSWER = object()  # None is the answer of an operator that returns nothing.


def settle(
    op: str, shape_env: Any, args: Sequence[Any], premises: Premises, result: Any, stock: Callable[[], Any]
) -> Any:
    """Adds the guards that `result` needs, and returns None; or returns stock's answer, where that needs fewer."""
    settled = _settled.get(shape_env) or _settled.setdefault(shape_env, _Settled())
    noted = premises.checks + premises.cases + premises.orders
    is_exporting = torch.compiler.is_exporting()  # Its programs take 0 and 1 for an input's size, and so for any.
    may_spare = is_exporting and noted and not (premises.cases or premises.has_stocks_guards)
    if may_spare and _stock_guards_too_much(args, result):
        return _guard(premises.checks)
    marginal = [] if is_exporting else [size for size in _symbolic_sizes(args) if _may_be_below_2(size, settled)]
    if not noted and not marginal:
        return None
    may_guard = bool(premises.checks) and premises.may_guard(shape_env)
    question = op, compat.suppresses_guards(), may_guard, frozenset(each.node.expr for each in noted + marginal)
    if question in settled.questions:
        return None
    ours = list(_specs(result))
    theirs = _NO_ANSWER if _makes_symbols(result) else _answer_of(stock)
    if theirs is _NO_ANSWER:
        _guard(noted)
        if not noted:
            settled.questions.add(question)
        return None
    checks, cases = ([each for each in group if not is_known(each)] for group in (premises.checks, premises.cases))
    if checks and may_guard:  # Within its case, each is exactly eager's check.
        case = functools.reduce(operator.and_, cases, True)
        _guard([implies(case, check) for check in checks if not is_unbacked(check)])
    specs = list(_specs(theirs))
    pairs = list(zip(ours, specs, strict=False))
    agree = len(ours) == len(specs) and all(_addressing(one) == _addressing(other) for one, other in pairs)
    if not cases and (not checks or all(is_known(all_same(one.sizes, other.sizes)) for one, other in pairs)):
        _guard(() if agree else premises.orders)
        if agree or not premises.orders:
            settled.questions.add(question)
        return None
    if agree and _is_more_exact(result, pairs):
        return None
    if agree or any(map(is_unbacked, checks)):  # An assertion on data would not recompile, but fail.
        return theirs
    _guard(noted)
    return None


def _stock_guards_too_much(args: Sequence[Any], result: Any) -> bool:
    """On how the sizes of a view divide, which is slow too, and that a derived size stays 1."""
    sizes = [*_symbolic_sizes(args), *(size for spec in _specs(result) for size in spec.sizes)]
    return not any(map(is_unbacked, sizes)) and (type(result) is View or has_unit_example(sizes))


def has_unbacked_sizes(args: Sequence[Any]) -> bool:
    return any(map(is_unbacked, _symbolic_sizes(args)))


def break_where_stock_does(result: Any, stock: Callable[[], Any]) -> None:
    """Where stock's fake asks about data, the graph breaks and eager runs the call.

    Autograd's formulas and Inductor's lowerings may ask too, and by then it is too late for a break.
    """
    if _makes_symbols(result):
        return
    try:
        stock()
    except Exception as error:
        if isinstance(error, compat.GuardOnDataDependentSymNode):
            raise


def _makes_symbols(result: Any) -> bool:
    """Stock would make its own for sizes that depend on data, and nothing would ever bind those."""
    return any(is_fresh(size) for spec in _specs(result) for size in spec.sizes)


def _symbolic_sizes(args: Sequence[Any]) -> Iterator[Any]:
    for arg in args:
        if isinstance(arg, Tensor):
            if has_symbolic_sizes(arg):
                yield from (size for size in arg.shape if isinstance(size, torch.SymInt))
        elif type(arg) is list and arg and not isinstance(arg[0], (int, torch.SymInt)):
            yield from _symbolic_sizes(arg)


def _may_be_below_2(size: torch.SymInt, settled: _Settled) -> bool:
    """An input's size never is, but one derived from it may be. Kernels treat such dims apart, and stock guards."""
    expression = expression_as_made(size.node)
    if expression in settled.sizes:
        return False
    if is_unbacked(size) or (is_known(size != 1) and is_known(size != 0)):
        settled.sizes.add(expression)
        return False
    return True


def _answer_of(stock: Callable[[], Any]) -> Any:
    try:
        return stock()
    except Exception:
        return _NO_ANSWER


def _guard(conditions: Sequence[Bool]) -> None:
    for condition in conditions:
        guard(condition)


def _leaves(result: Any) -> list[Any]:
    return tree_leaves(result, lambda each: isinstance(each, (Spec, View, Resized, Sparse, WithEffects)))


def _specs(result: Any) -> Iterator[Spec]:
    for leaf in _leaves(result):
        if isinstance(leaf, WithEffects):
            yield from _specs(leaf.result)
        elif isinstance(leaf, Resized):
            yield leaf.spec
        elif isinstance(leaf, (Spec, View, Tensor)):
            yield spec_of(leaf)


def examples(values: Ints) -> list[Any]:
    return [each if type(each) is int else example_of(each) for each in values]


def _addressing(spec: Spec) -> tuple[Any, ...]:
    sizes = examples(spec.sizes)
    steps = [step for size, step in zip(sizes, examples(spec.strides), strict=True) if size != 1 and 0 not in sizes]
    return spec.dtype, sizes, steps


def _is_more_exact(result: Any, pairs: Sequence[tuple[Spec, Spec]]) -> bool:
    """Whether ours is stock's answer at all sizes, but for the strides of size-1 dims, which stock has wrong."""
    if any(isinstance(each, View) for each in _leaves(result)):  # Its offset may rest on the case.
        return False
    differs = any(examples(one.strides) != examples(other.strides) for one, other in pairs)
    return differs and all(_always_address_alike(*pair) for pair in pairs)


def _always_address_alike(one: Spec, other: Spec) -> bool:
    steps = zip(one.sizes, one.strides, other.strides, strict=True)
    return is_known(all_same(one.sizes, other.sizes)) and all(
        is_known(size == 1) or is_known(same(ours, theirs)) for size, ours, theirs in steps
    )
