"""Expressions for the sizes, the dtype and the layout of one output."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fakekernels.check.model.calls import TensorMeta
from fakekernels.check.user.suggest.formulas import formula
from fakekernels.check.user.suggest.table import FAILED, Rows, Table

Outputs = Mapping[int, TensorMeta]  # By row.
_ORDERS = {
    "always contiguous": "dims",
    "column-major": "dims[:-2] + dims[-2:][::-1]",
    "always channels-last": "dims[:1] + dims[2:] + dims[1:2]",
    "its dims reversed": "dims[::-1]",
    "dims 0 and 1 exchanged": "dims[:2][::-1] + dims[2:]",
    "dims 1 and 2 exchanged": "dims[:1] + dims[1:3][::-1] + dims[3:]",
    "dim 0 innermost": "dims[1:] + dims[:1]",
    "the last dim outermost": "dims[-1:] + dims[:-1]",
}


def _pieces(table: Table, rows: Rows) -> Iterator[str]:
    """Runs of sizes that an output may begin or end with."""
    tensors = table.tensors(rows)
    batched = [name for name in tensors if len(set(table.values(f"{name}.ndim", rows))) > 1]
    yield from (f"{name}.shape" for name in tensors)
    yield from table.named(list, rows, int)
    for group in [tensors, *itertools.combinations(tensors[:4], 2)] if len(tensors) > 1 else ():
        for part in ("", "[:-1]", "[:-2]") if set(group) & set(batched) else ("",):
            yield f"torch.broadcast_shapes({', '.join(f'{name}.shape{part}' for name in group)})"
    for one, other in itertools.permutations(tensors[:3], 2):  # A vector may be viewed along any dim.
        for dim in (each for each in table.named(int, rows) if "dim" in each or "axis" in each):
            yield f"torch.broadcast_shapes({one}.shape, [{other}.numel()] + [1] * len({one}.shape[{dim}:][1:]))"
        yield f"torch.broadcast_shapes({one}.shape, ({other}.numel(), 1))"
        for third in (each for each in tensors[:3] if each not in (one, other)):
            yield f"torch.broadcast_shapes({one}.shape, ({other}.numel(), {third}.numel()))"
    for name in tensors:
        yield from (f"{name}.shape{part}" for dim in table.named(int, rows) for part in (f"[:{dim}]", f"[{dim}:][1:]"))
    for name in batched:
        yield from (f"{name}.shape[{part}]" for part in (":-1", ":-2", ":-3", "1:", "2:", "::-1", ":1", ":2", "-1:"))


def sizes_of(table: Table, outputs: Outputs, dynamic: Mapping[int, str], rows: Rows) -> str | None:
    """`dynamic` names the sizes that depend on data, by their dim."""
    wanted = [outputs[row].sizes for row in rows]
    heads, tails = {"": [0] * len(rows)}, {"": [0] * len(rows)}
    for piece in _pieces(table, rows):
        if all(value is not FAILED for value in table.values(piece, rows)):
            pairs = [(tuple(value), sizes) for value, sizes in zip(table.values(piece, rows), wanted, strict=True)]
            lengths = [len(value) for value, _ in pairs]
            if lengths not in heads.values() and all(sizes[: len(value)] == value for value, sizes in pairs):
                heads[piece] = lengths
            if lengths not in tails.values() and all(
                sizes[::-1][: len(value)] == value[::-1] for value, sizes in pairs
            ):
                tails[piece] = lengths
    frames: list[tuple[int, int, int, str, str]] = []
    for (head, before), (tail, after) in itertools.product(heads.items(), tails.items()):
        gaps = {len(sizes) - one - other for sizes, one, other in zip(wanted, before, after, strict=True)}
        if len(gaps) == 1 and (gap := gaps.pop()) >= 0:
            frames.append((gap, bool(head) + bool(tail), len(frames), head, tail))
    solve = functools.cache(functools.partial(formula, table, rows))
    for gap, _, _, head, tail in sorted(frames):
        if not all(0 <= dim - start < gap for dim in dynamic for start in heads[head]):
            continue
        middle = []
        for dims in ([start + at for start in heads[head]] for at in range(gap)):
            values = tuple(sizes[dim] for sizes, dim in zip(wanted, dims, strict=True))
            middle.append(dynamic.get(dims[0]) if len(set(dims)) == 1 and dims[0] in dynamic else solve(values))
        if None not in middle:
            parts = [*[f"*{head}"] * bool(head), *middle, *[f"*{tail}"] * bool(tail)]
            return (head or tail) if len(parts) == 1 and not gap else f"[{', '.join(map(str, parts))}]"
    return None


def dtype_of(table: Table, outputs: Outputs, rows: Rows) -> str | None:
    tensors = table.tensors(rows)
    given = [name for name in table.names if any(isinstance(each, torch.dtype) for each in table.values(name, rows))]
    own = [f"{name}.dtype" for name in tensors]
    # Where the argument is always given and the dtype has varied, it is the likelier cause.
    candidates = [*given, *(f"{name} or {other}" for name in given for other in own), *own, str(outputs[rows[0]].dtype)]
    for one, other in itertools.combinations(tensors[:4], 2):
        candidates += [f"torch.result_type({one}, {other})", f"torch.promote_types({one}.dtype, {other}.dtype)"]
    candidates += [functools.reduce("torch.promote_types({}, {})".format, own)] if len(own) > 2 else []
    candidates += [f"{each}.{change}()" for each in own for change in ("to_real", "to_complex")]
    candidates += [f"torch.promote_types({each}, {least})" for each in own for least in (torch.float32, torch.int64)]
    candidates += [f"torch.result_type({x}, {number})" for x in tensors for number in table.named((int, float), rows)]
    return table.first(candidates, rows, {row: outputs[row].dtype for row in rows})  # type: ignore[arg-type]


class Layout(NamedTuple):
    name: str
    order: str  # The dims, outermost first. It may use `dims`, which is `list(range(len(sizes)))`.
    model: str = ""  # If the output is `torch.empty_like` of this, as far as its sizes agree.


def _layouts(table: Table, outputs: Outputs, rows: Rows) -> Iterator[Layout]:
    tensors = table.tensors(rows)
    fixed = [Layout(*each) for each in _ORDERS.items()]
    yield fixed[0]
    for name in tensors:
        position = table.names.index(name.removesuffix("[0]"))
        yield Layout(f"follows argument {position}", f"torch.empty_like({name}).dim_order()", name)
    yield from fixed[1:]
    for name in tensors:
        position = table.names.index(name.removesuffix("[0]"))
        model = f"torch.empty_like({name}, memory_format=torch._prims_common.suggest_memory_format({name}))"
        yield Layout(f"takes the memory format of argument {position}", f"{model}.dim_order()")
    groups = [*([name, "1"] for name in tensors), *itertools.permutations(tensors[:3], 2), tensors[:4]]
    groups += [[f"{name}.float()" for name in group] for group in groups if len(group) > 1 and "1" not in group]
    for model in (" * ".join(group) for group in groups if group):
        yield Layout("elementwise", f"({model}).dim_order()", model)
    largest = max((outputs[row] for row in rows), key=lambda meta: (min(meta.sizes, default=0) > 1, len(meta.sizes)))
    order = sorted(range(len(largest.sizes)), key=lambda dim: -largest.strides[dim])
    yield Layout(f"its dims in the order {order}", str(order))


def layout_of(table: Table, outputs: Outputs, rows: Rows) -> Layout | None:
    def fits(layout: Layout, row: int) -> bool:
        meta = outputs[row]
        dims = list(range(len(meta.sizes)))
        order = table.value(layout.order, row, **({"dims": dims} if layout.order.startswith("dims") else {}))
        return order is not FAILED and sorted(order) == dims and _lies_in(meta, order)

    return next((each for each in _layouts(table, outputs, rows) if all(fits(each, row) for row in rows)), None)


def _lies_in(meta: TensorMeta, order: Sequence[Any]) -> bool:
    step = 1
    for dim in reversed(order):
        if meta.sizes[dim] > 1 and meta.strides[dim] != step:
            return not meta.numel
        step *= meta.sizes[dim]
    return True
