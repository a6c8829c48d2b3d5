"""Finds the simplest expression of sizes and numbers among the arguments that gives an integer in every row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fakekernels.check.user.suggest.table import Rows, Table

Terms = tuple[list[str], Any]  # Expressions, and a matrix with a row of values for each.
_CONSTANTS = (2, 3, 4, 8, 16, 32, 64, 128, 256)
_MOST_ATOMS, _MOST_COLUMNS = 28, 40
_UNDEFINED = 1 << 40
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "{0} + {1}": np.add,
    "{0} - {1}": np.subtract,
    "{0} * {1}": np.multiply,
    "{0} // {1}": lambda a, b: np.where(b == 0, _UNDEFINED, a // np.where(b == 0, 1, b)),
    "({0} + {1} - 1) // {1}": lambda a, b: np.where(b == 0, _UNDEFINED, (a + b - 1) // np.where(b == 0, 1, b)),
    "torch.sym_min({0}, {1})": np.minimum,
    "torch.sym_max({0}, {1})": np.maximum,
}


def _atoms(table: Table, rows: Rows) -> Iterator[str]:
    tensors, integers = table.tensors(rows), table.named(int, rows)
    dims = []
    for name in tensors:
        ranks = set(table.values(f"{name}.ndim", rows))
        dims += [f"{name}.shape[{dim}]" for dim in range(-min(ranks) * (len(ranks) > 1), min(ranks))[::-1]][::-1]
    yield from dims
    yield from integers
    for name in table.named(list, rows, int):
        yield from (f"{name}[{at}]" for at in range(min(map(len, table.values(name, rows)))))
        yield f"math.prod({name})"
    for name in tensors:
        yield from (f"{name}.shape[{dim}]" for dim in integers if "dim" in dim or "axis" in dim)
        yield from (f"{name}.numel()", f"math.prod({name}.shape[:-1])", f"math.prod({name}.shape[1:])")
        yield from (f"{name}.ndim", f"{name}.element_size()")
    for name in table.named(list, rows, torch.Tensor):
        yield from (f"sum(each.shape[{dim}] for each in {name})" for dim in (0, -1, 1, *integers))
        yield from (f"sum(each.numel() for each in {name})", f"len({name})")
    for factor in table.named(float, rows):
        for dim in (*dims, *(f"{name}.numel()" for name in tensors)):
            yield from (f"torch.sym_int({dim} * {factor})", f"math.ceil({dim} * {factor})", f"round({dim} * {factor})")
            yield f"torch.sym_int({dim} / {factor})"


def _grouped(expression: str) -> str:
    is_bare = " " not in expression or (
        expression.startswith(("torch.", "math.", "sum(", "round(")) and expression.count("(") == 1
    )
    return expression if is_bare else f"({expression})"


def _distinct(names: Sequence[str], values: Any) -> Terms:
    first = np.sort(np.unique(values, axis=0, return_index=True)[1])
    return [names[at] for at in first], values[first]


def _combined(left: Terms, right: Terms) -> Iterator[tuple[Callable[[int], str], Any]]:
    """For each operation, the values of all pairs, and what names one of them."""

    def name_of(form: str, at: int) -> str:
        row, column = divmod(at, len(right[0]))
        return form.format(_grouped(left[0][row]), _grouped(right[0][column]))

    for form, operation in _OPERATIONS.items():
        values = operation(left[1][:, None, :], right[1][None, :, :])
        yield functools.partial(name_of, form), values.reshape(-1, left[1].shape[1])


def _matches(name_of: Callable[[int], str], values: Any, wanted: Any) -> Iterator[str]:
    """Those that are right but for a small constant."""
    gaps = wanted - values
    hits = np.flatnonzero((gaps == gaps[:, :1]).all(axis=1) & (abs(gaps[:, 0]) <= 16))
    for at in sorted(hits[:200], key=lambda at: abs(gaps[at, 0])):
        gap = int(gaps[at, 0])
        yield name_of(at) + (f" {'+' if gap > 0 else '-'} {abs(gap)}" if gap else "")


def _candidates(table: Table, rows: Rows, wanted: Sequence[int]) -> Iterator[str]:
    """A longer formula needs more distinct values to vouch for it."""
    names = [each for each in _atoms(table, rows) if all(type(value) is int for value in table.values(each, rows))]
    yield from (each for each in names if ".shape[" in each or len(set(wanted)) > 1)
    # A constant that some argument has in every row is likelier copied from that.
    is_own = wanted[0] < 2 or any(all(table.value(each, row) != wanted[0] for each in names) for row in rows)
    if len(set(wanted)) == 1 and is_own:
        yield str(wanted[0])
    if len(set(wanted)) == 1 or not names:
        return
    columns = np.unique(np.array([wanted, *(table.values(each, rows) for each in names)]), axis=1)
    columns = columns[:, np.linspace(0, columns.shape[1] - 1, min(columns.shape[1], _MOST_COLUMNS)).astype(int)]
    target, atoms = columns[0], _distinct(names, columns[1:])
    atoms = atoms[0][:_MOST_ATOMS], atoms[1][:_MOST_ATOMS]
    yield from _matches(atoms[0].__getitem__, atoms[1], target)
    constants = np.array(_CONSTANTS)[:, None].repeat(len(target), 1)
    operands = [*atoms[0], *map(str, _CONSTANTS), "1"], np.vstack([atoms[1], constants, np.ones_like(target)])
    pairs = list(_combined(atoms, operands))
    yield from sorted((each for pair in pairs for each in _matches(*pair, target)), key=len)
    if len(set(wanted)) < 5:
        return
    all_names = [name_of(at) for name_of, values in pairs for at in range(len(values))]
    spans = list(_spans(atoms))
    terms = _distinct(
        [*all_names, *(name for name, _ in spans)], np.vstack([*(v for _, v in pairs), *(v for _, v in spans)])
    )
    yield from sorted((each for pair in _combined(terms, operands) for each in _matches(*pair, target)), key=len)


def _spans(atoms: Terms) -> Iterator[tuple[str, Any]]:
    """A padded size less a window, as in a convolution."""
    named = list(zip(*atoms, strict=True))
    for size, sizes in (each for each in named if ".shape[" in each[0]):
        for padding, paddings in (each for each in named if "." not in each[0]):
            yield from ((f"{size} + 2 * {padding} - {_grouped(k)}", sizes + 2 * paddings - ks) for k, ks in named)


def formula(table: Table, rows: Rows, wanted: Sequence[int]) -> str | None:
    """`wanted` has a value for each of `rows`."""
    return table.first(_candidates(table, rows, wanted), rows, dict(zip(rows, wanted, strict=True)))  # type: ignore[arg-type]
