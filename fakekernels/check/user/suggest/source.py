"""Writes the body of a fake kernel, in plain torch, that gives what was observed."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.verdict import Kind
from fakekernels.check.user.suggest.formulas import formula
from fakekernels.check.user.suggest.outputs import Layout, Outputs, dtype_of, layout_of, sizes_of
from fakekernels.check.user.suggest.table import Rows, Table, scope_of
from fakekernels.check.verdicts.compare import output_kinds
from fakekernels.compat import schema_of

_LONGEST_FORMULA = 160  # Characters. A longer one has more likely fitted the calls than found the rule.
NO_LAYOUT = "no named layout fits"


class Observation(NamedTuple):
    call: Call
    real: Outcome
    fake: Outcome  # The existing fake's.


class Draft:
    """`lines` are those of the body, if all was found; `layout` says what was learned either way."""

    def __init__(self, observations: Sequence[Observation], keeps_existing: bool) -> None:
        self._observations, self._keeps_existing = observations, keeps_existing
        self._names: list[str] = []
        self._unknown: list[str] = []
        self._dynamic: dict[Any, str] = {}
        self.lines: list[str] = []
        self.uses_existing = False
        returns = schema_of(observations[0].call.overload).returns
        counts = {len(each.real.outputs) for each in observations}
        is_list = [isinstance(each.type, torch.ListType) for each in returns] == [True]
        results = self._repeated() if is_list and not (keeps_existing and len(counts) == 1) else None
        if results is None and len(counts) == 1:
            table, count = Table([scope_of(each.call) for each in observations]), counts.pop()
            self._names, self._unknown, self.lines = [], [], []
            outputs = [self._output(table, at, is_alone=count == 1 and not is_list) for at in range(count)]
            results = f"[{', '.join(outputs)}]" if is_list else ", ".join(outputs)
        elif results is None:
            self._names, self._unknown = [NO_LAYOUT], ["the number of outputs"]
        self.lines.append(f"return {results}")

    @property
    def is_whole(self) -> bool:
        return not self._unknown and NO_LAYOUT not in self._names

    @property
    def layout(self) -> str:
        names = (
            self._names if len(self._names) == 1 else [f"output {at}: {each}" for at, each in enumerate(self._names)]
        )
        return "; ".join(names) + (
            f" (but no simple formula gives {', '.join(self._unknown)})" if self._unknown else ""
        )

    def _repeated(self) -> str | None:
        """A list whose outputs all follow one formula: one for each tensor of a list, or as many as a number says."""
        scopes = [scope_of(each.call) for each in self._observations]
        table, counts = Table(scopes), [len(each.real.outputs) for each in self._observations]
        lists = [
            name for name in table.named(list, table.rows) if list(map(len, table.values(name, table.rows))) == counts
        ]
        number = formula(table, table.rows, counts) if len(set(counts)) > 1 else None
        for iterable in [*lists, *[f"range({number})"] * bool(number)]:
            items = [(row, at, item) for row in table.rows for at, item in enumerate(table.value(iterable, row))]
            flat = Table([{"each": item, **scopes[row]} for row, _, item in items] or scopes)
            outputs = dict(enumerate(self._observations[row].real.outputs[at] for row, at, _ in items))
            self._names, self._unknown, self.lines = [], [], []
            if outputs and all(isinstance(each, TensorMeta) for each in outputs.values()):
                made = self._tensor(flat, outputs, flat.rows, "an output", {})
                if self.is_whole:
                    self.lines = ["def make(each):", *(f"    {line}" for line in self.lines), f"    return {made}", ""]
                    return f"[make(each) for each in {iterable}]"
        return None

    def _output(self, table: Table, at: int, is_alone: bool) -> str:
        outputs = dict(enumerate(each.real.outputs[at] for each in self._observations))
        rows = tuple(row for row, each in outputs.items() if each is not None)
        if not rows:
            self._names.append("None")
            return "None"
        start = len(self.lines)
        if self._keeps_existing and len(rows) < len(outputs) and not self._faults(outputs, table.rows, at):
            self._names.append("as the existing fake has it")
            self.uses_existing = True
            return "old" if is_alone else f"old[{at}]"
        if isinstance(outputs[rows[0]], TensorMeta):
            made = (
                self._existing(table, outputs, rows, at, is_alone)
                if self._keeps_existing
                else self._tensor(table, outputs, rows, f"output {at}", self._data_dependent(rows, at))
            )
        else:
            self._names.append("a number")
            made = self._number(table, rows, at)
        if len(rows) < len(outputs):
            present = {row: row in rows for row in table.rows}
            conditions = [form.format(each) for each in table.conditions(table.rows) for form in ("{}", "not {}")]
            condition = table.first(conditions, table.rows, present)  # type: ignore[arg-type]
            self._unknown += [f"when output {at} is None"] * (condition is None)
            inner = [f"    {line}" for line in [*self.lines[start:], f"out{at} = {made}"]]
            self.lines[start:] = [f"out{at} = None", f"if {condition}:", *inner]
        elif not is_alone:
            self.lines.append(f"out{at} = {made}")
        else:
            return made
        return f"out{at}"

    def _data_dependent(self, rows: Rows, at: int) -> dict[int, str]:
        """The symbol for each dim that differs between calls on the same metadata, or that the fake leaves to data."""
        outputs = [self._observations[row].real.outputs[at] for row in rows]
        if len({len(each.sizes) for each in outputs}) > 1:
            return {}
        columns = enumerate(zip(*(each.sizes for each in outputs), strict=True))
        said = {dim for row in rows for output, dim in self._observations[row].fake.unbacked if output == at}
        return {dim: name for dim, column in columns if (name := self._symbol(rows, column, dim in said))}

    def _symbol(self, rows: Rows, column: Sequence[Any], is_known: bool = False) -> str | None:
        by_call = defaultdict(set)
        for row, value in zip(rows, column, strict=True):
            by_call[repr(self._observations[row].call)].add(value)
        if not is_known and all(len(each) == 1 for each in by_call.values()):
            return None
        if (key := (rows, tuple(column))) not in self._dynamic:
            self._dynamic[key] = f"count{len(self._dynamic) or ''}"
            self.lines.append(f"{self._dynamic[key]} = torch.library.get_ctx().new_dynamic_size()")
        return self._dynamic[key]

    def _number(self, table: Table, rows: Rows, at: int) -> str:
        numbers = {row: self._observations[row].real.numbers[at] for row in rows}
        if all(type(each) is int for each in numbers.values()):
            found = self._symbol(rows, list(numbers.values()))
            found = found or table.branching(lambda some: formula(table, some, [numbers[row] for row in some]), rows)
        else:
            found = table.first([*table.names, *table.conditions(rows), repr(numbers[rows[0]])], rows, numbers)  # type: ignore[arg-type]
        self._unknown += [f"output {at}"] * (found is None)
        return str(found)

    def _faults(self, outputs: Outputs, rows: Rows, at: int) -> set[Kind]:
        pairs = ((outputs[row], self._observations[row].fake.outputs[at]) for row in rows)
        return {kind for pair in pairs for kind in output_kinds(*pair)} - {Kind.UNIT_STRIDE}

    def _existing(self, table: Table, outputs: Outputs, rows: Rows, at: int, is_alone: bool) -> str:
        """All that the existing fake has right stays its own."""
        self.uses_existing, old = True, "old" if is_alone else f"old[{at}]"
        if not (kinds := self._faults(outputs, rows, at)):
            self._names.append(getattr(layout_of(table, outputs, rows), "name", "as the existing fake has it"))
            return old
        dtype = None if Kind.DTYPE in kinds else f"{old}.dtype"
        return self._tensor(table, outputs, rows, f"output {at}", {}, f"{old}.shape", dtype)

    def _tensor(
        self,
        table: Table,
        outputs: Outputs,
        rows: Rows,
        label: str,
        dynamic: dict[int, str],
        sizes: str | None = None,
        dtype: str | None = None,
    ) -> str:
        sizes = sizes or table.branching(functools.partial(sizes_of, table, outputs, dynamic), rows)
        sizes = sizes if len(sizes or "") <= _LONGEST_FORMULA else None
        dtype = dtype or table.branching(functools.partial(dtype_of, table, outputs), rows)
        self._unknown += [f"the {what} of {label}" for what, found in (("sizes", sizes), ("dtype", dtype)) if not found]
        layout = layout_of(table, outputs, rows) or self._branching_layout(table, outputs, rows)
        self._names.append(layout.name if layout else NO_LAYOUT)
        source = next(iter(table.tensors(rows)), None)
        device = (
            f"{source}.device" if source else next(iter(table.named(torch.device, rows)), repr(outputs[rows[0]].device))
        )
        options = "" if dtype == f"{source}.dtype" else f", dtype={dtype}"
        if layout is None:
            return "None"
        if layout.model and sizes == f"{layout.model}.shape":
            return f"torch.empty_like({layout.model}{'' if dtype == f'{layout.model}.dtype' else f', dtype={dtype}'})"
        if layout.order == "dims" and source:
            return f"{source}.new_empty({sizes}{options})"
        self.lines.append(f"sizes = {sizes}")
        self.lines += ["dims = list(range(len(sizes)))"] * ("dims" in layout.order)
        return f"torch.empty_permuted(sizes, {layout.order}, dtype={dtype}, device={device})"

    def _branching_layout(self, table: Table, outputs: Outputs, rows: Rows) -> Layout | None:
        order = table.branching(lambda some: getattr(layout_of(table, outputs, some), "order", None), rows, depth=2)
        return Layout("differs from call to call", order) if order else None
