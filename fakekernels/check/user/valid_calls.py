"""Looks for valid calls of an operator from its schema alone. Each new refusal counts as progress, and gives hints."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import torch

from fakekernels.check.inputs.variants import resized
from fakekernels.check.model.calls import Call, TensorMeta, leaves, map_leaves
from fakekernels.check.model.cases import NO_VALUES, Case, Example, Values
from fakekernels.compat import OpOverload, schema_of
from fakekernels.schemas import declared_type

LOST = "a crash or a hang"
FOUND = "found from the schema"
_TRIES, _ENRICHING_TRIES = 1500, 150
_PARTICULARS = re.compile(
    r"\[[^\]]*\]|torch\.\w+|\d+|'\w*'|(?<=\s)[A-Z]\w+"
)  # What differs between refusals by one check.
_SHAPES = ((3, 4), (6,), (2, 3, 4), (2, 4, 6, 8), (8, 8), (3, 5), (64, 64))
_SIZES = (1, 1, 2, 3, 4, 5, 8, 16, 32, 64)
_MOST_ELEMENTS = 100_000
_DTYPES = {
    "float32|Float": torch.float32,
    "float64|Double": torch.float64,
    r"\bfloat16|Half": torch.float16,
    "bfloat16|BFloat16": torch.bfloat16,
    "int64|Long|[Ii]ndices": torch.int64,
    "int32|Int\\b|[Ii]ntegral|integer": torch.int32,
    r"\bint8|Char": torch.int8,
    "uint8|Byte": torch.uint8,
    "[Bb]ool": torch.bool,
    "[Cc]omplex": torch.complex64,
    "float8|e4m3": torch.float8_e4m3fn,
}
_DTYPES_BY_NAME = {"ind(ex|ices)|offsets|zero_point|ids$|lengths|target": torch.int64, "mask$": torch.bool}
_INTEGERS_BY_NAME = {"^dim|^axis|min$|^zero|^pad": 0, "max$": 127, "stride|dilation|groups": 1, "block|bits|size": 4}
_STRINGS = ("mean", "sum", "none", "nearest", "")
_CONSTANTS = {"Layout": torch.strided, "MemoryFormat": torch.contiguous_format, "Generator": None}
_NUMBERS = ("int", "SymInt", "float", "Scalar", "bool", "SymBool")
_KINDS = (*_NUMBERS, *_CONSTANTS, "Tensor", "str", "ScalarType", "Device")


def _kind(parameter: torch.Argument) -> str:
    return re.sub(r"[?\[\]\d]", "", declared_type(parameter))


def obstacle(op: OpOverload) -> str | None:
    needed = (each for each in schema_of(op).arguments if not each.has_default_value())
    unknown = next((each for each in needed if _kind(each) not in _KINDS and "?" not in declared_type(each)), None)
    return unknown and f"{unknown.name} is a {unknown.real_type}, which cannot be made up"


@dataclass
class _Lead:
    values: list[Any]
    message: str
    tries: int = 0

    @property
    def promise(self) -> float:
        """The newest has been tried least. Odd dtypes bring many new refusals, and seldom progress."""
        oddness = len({leaf.dtype for leaf in leaves(self.values) if isinstance(leaf, TensorMeta)} - {torch.float32})
        return float((1 + self.tries) ** -1.5 / (1 + oddness) * (0.001 if self.message == LOST else 1))


class _Guesser:
    def __init__(self, op: OpOverload, device: str, rng: Random) -> None:
        self.op, self.device, self.rng = op, str(torch.empty(0, device=device).device), rng
        self.parameters = schema_of(op).arguments

    def starts(self) -> Iterator[list[Any]]:
        """All tensors alike; then all after the first as vectors, or in any other one shape."""
        pairs = [(shape, later) for shape in _SHAPES for later in (shape, shape[-1:], shape[:1], (1,))]
        for shape, later in dict.fromkeys([*pairs, *itertools.product(_SHAPES, repeat=2)]):
            shapes = iter([shape])
            yield [self._first(each, lambda: next(shapes, later)) for each in self.parameters]  # noqa: B023

    def _first(self, parameter: Any, shape: Callable[[], Any], is_needed: bool = False) -> Any:
        declared, kind = declared_type(parameter), _kind(parameter)
        if not is_needed and parameter.has_default_value() and kind in (*_NUMBERS, "str"):
            return parameter.default_value
        if (declared.endswith("?") and not is_needed) or kind not in _KINDS:
            return None
        if "[" in declared:
            return [self._item(parameter.name, kind, shape) for _ in range(parameter.N or 2)]
        return self._item(parameter.name, kind, shape)

    def _item(self, name: str, kind: str, shape: Callable[[], Any]) -> Any:
        if kind == "Tensor":
            dtype = next((each for words, each in _DTYPES_BY_NAME.items() if re.search(words, name)), torch.float32)
            return resized(TensorMeta(dtype, (), (), device=self.device), shape())
        if kind in ("int", "SymInt"):
            return next((each for words, each in _INTEGERS_BY_NAME.items() if re.search(words, name)), 2)
        plain = {
            "float": 0.5,
            "Scalar": 0.5,
            "bool": False,
            "SymBool": False,
            "str": "mean",
            "ScalarType": torch.float32,
        }
        return {**plain, **_CONSTANTS, "Device": torch.device(self.device)}[kind]

    def changed(self, lead: _Lead) -> list[Any]:
        """One argument, likeliest one that the refusal names; and sometimes all that were like it."""
        values, rng = list(lead.values), self.rng
        weights = [
            (6 if re.search(rf"\b{each.name}\b", lead.message) or _is_quoted(value, lead) else 1)
            * (3 if _kind(each) == "Tensor" else 1)
            for each, value in zip(self.parameters, values, strict=True)
        ]
        (at,) = rng.choices(range(len(values)), weights)
        old, parameter = values[at], self.parameters[at]
        if old is None:
            values[at] = self._first(parameter, lambda: self._sizes((), lead), is_needed=True)
        elif isinstance(old, list) and _kind(parameter) in ("int", "SymInt") and rng.random() < 0.6:
            values[at] = list(self._sizes(tuple(old), lead))
        elif isinstance(old, list) and old:
            values[at] = [self._other(old[0], lead)] * rng.choice((len(old), len(old), 1, 3))
        else:
            values[at] = new = self._other(old, lead)
            if isinstance(old, (TensorMeta, torch.dtype)) and rng.random() < 0.4:
                values = map_leaves(lambda leaf: _likewise(leaf, old, new), values)
        return values

    def _numbers(self, lead: _Lead) -> list[int]:
        own = [n for leaf in leaves(lead.values) for n in getattr(leaf, "sizes", [leaf]) if type(n) is int and n > 0]
        named = [int(each) for each in re.findall(r"(?<![\w.])\d{1,4}\b", lead.message) if int(each)]
        return self.rng.choice([each for each in (own, named, named, list(_SIZES)) if each])

    def _sizes(self, old: tuple[int, ...], lead: _Lead) -> tuple[int, ...]:
        rng = self.rng
        other = rng.choice([leaf.sizes for leaf in leaves(lead.values) if isinstance(leaf, TensorMeta)] or [old])
        size, dim = rng.choice(self._numbers(lead)), rng.randrange(len(old) or 1)
        replaced = (*old[:dim], size, *old[dim + 1 :])
        return rng.choice([
            replaced, replaced, replaced, (*old[:dim], size, *old[dim:]), (*old[:dim], *old[dim + 1 :]), (size,), (),
            other, other[::-1], (*other[:-1], 1), other[:1], other[-1:], rng.choice(_SHAPES),
        ])  # fmt: skip

    def _other(self, old: Any, lead: _Lead) -> Any:
        rng = self.rng
        named = [dtype for words, dtype in _DTYPES.items() if re.search(words, lead.message)]
        dtype = rng.choice(named if named and rng.random() < 0.7 else list(_DTYPES.values()))
        if isinstance(old, TensorMeta):
            is_retyped = rng.random() < (0.7 if named else 0.2)
            return old._replace(dtype=dtype) if is_retyped else resized(old, self._sizes(old.sizes, lead))
        if isinstance(old, str):
            said, _, constants = lead.message.partition("\n")
            return rng.choice(constants.split() * 8 + re.findall(r"\b[a-z]\w{1,15}\b", said) + list(_STRINGS))
        if type(old) is int:
            return rng.choice([rng.choice(self._numbers(lead))] * 3 + [0, 1, -1])
        if type(old) is float:
            return rng.choice((0.0, 0.5, 1.0, 2.0))
        return (not old) if type(old) is bool else dtype if isinstance(old, torch.dtype) else old

    def case(self, values: list[Any]) -> Case:
        pairs = list(zip(self.parameters, values, strict=True))
        args = tuple(value for each, value in pairs if not each.kwarg_only)
        call = Call(str(self.op), args, {each.name: value for each, value in pairs if each.kwarg_only})
        return made_up(call.with_tensors(meta._replace(storage=at) for at, meta in enumerate(call.tensors)), FOUND)


def _is_quoted(value: Any, lead: _Lead) -> bool:
    return isinstance(value, str) and value in lead.message


def _likewise(leaf: Any, old: Any, new: Any) -> Any:
    if not isinstance(leaf, TensorMeta):
        return leaf
    if isinstance(old, torch.dtype) or old.dtype != new.dtype:
        before, after = (getattr(each, "dtype", each) for each in (old, new))
        return leaf._replace(dtype=after) if leaf.dtype == before else leaf
    return resized(leaf, new.sizes) if leaf.sizes == old.sizes else leaf


def made_up(call: Call, origin: str) -> Case:
    """With floats between 0 and 1, and integers that index any tensor."""
    floats = Values.of(torch.rand(997, generator=torch.Generator().manual_seed(0), device="cpu") * 0.9 + 0.05)
    flags = Values.of(torch.tensor([True, False, True], device="cpu"))
    values = (
        floats
        if meta.dtype.is_floating_point or meta.dtype.is_complex
        else flags
        if meta.dtype == torch.bool
        else NO_VALUES
        for meta in call.tensors
    )
    return Case(call, tuple(values), origin, is_probe=True)


class Hopeless(Exception):
    """Ends a search. The message says why."""


def search(op: OpOverload, device: str, seed: int, refusal: Callable[[Case], str | None]) -> list[Example] | str:
    """A valid call, or why there is none. `refusal` gives None for a valid call."""
    guesser = _Guesser(op, device, Random(f"{seed} {op}"))
    try:
        values = _first_valid(guesser, refusal)
    except Hopeless as reason:
        return str(reason)
    with contextlib.suppress(Hopeless):
        for simpler in _simplifications(guesser, values):
            values[:] = values if simpler == values or refusal(guesser.case(simpler)) else simpler
        for richer in _enrichments(guesser, values):
            values[:] = (
                richer if _richness(richer) > _richness(values) and not refusal(guesser.case(richer)) else values
            )
    return [Example(case := guesser.case(values), (False,) * len(case.values))]


def _first_valid(guesser: _Guesser, refusal: Callable[[Case], str | None]) -> list[Any]:
    starts, rng, leads, seen = guesser.starts(), guesser.rng, dict[str, _Lead](), set[str]()
    for _ in range(_TRIES if guesser.parameters else 1):
        if (values := next(starts, None)) is None:
            (lead,) = rng.choices(list(leads.values()), [each.promise for each in leads.values()])
            lead.tries += 1
            values = guesser.changed(lead)
        if repr(values) in seen or sum(getattr(leaf, "numel", 0) for leaf in leaves(values)) > _MOST_ELEMENTS:
            continue
        seen.add(repr(values))
        if (text := refusal(guesser.case(values))) is None:
            return values
        lead = leads.setdefault(_PARTICULARS.sub("", _without_strings(text, values)), _Lead(values, text))
        if rng.random() < 0.1 and lead.tries:  # Some refusals need two changes.
            lead.values, lead.message = values, text
    last = list(leads.values())[-1].message.partition("\n")[0]
    raise Hopeless(f"no valid call was found; the last new refusal was {last}")


def _without_strings(text: str, values: list[Any]) -> str:
    for value in values:
        text = text.replace(value, "", 1) if isinstance(value, str) else text
    return text


def _simplifications(guesser: _Guesser, values: list[Any]) -> Iterator[list[Any]]:
    """Undoes what chance added on the way: each argument goes back to its first guess, a tensor to its dtype.

    The caller changes `values` as it goes.
    """
    for at, guess in [*enumerate(next(guesser.starts()))] * 2:
        if isinstance(guess, TensorMeta) and isinstance(values[at], TensorMeta):
            guess = values[at]._replace(dtype=guess.dtype)
        yield [*values[:at], guess, *values[at + 1 :]]


def _enrichments(guesser: _Guesser, values: list[Any]) -> Iterator[list[Any]]:
    """The same dtypes and options with other sizes. The caller changes `values` as it goes."""
    for start in guesser.starts():
        pairs = zip(values, start, strict=True)
        yield [resized(own, new.sizes) if {type(own), type(new)} == {TensorMeta} else own for own, new in pairs]
    for _ in range(_ENRICHING_TRIES):
        tensors = [each for each in leaves(values) if isinstance(each, TensorMeta)]
        size = guesser.rng.choice([3, *(size for meta in tensors for size in meta.sizes)])
        yield map_leaves(functools.partial(_enriched, size, guesser.rng), values)


def _enriched(size: int, rng: Random, leaf: Any) -> Any:
    if not isinstance(leaf, TensorMeta) or rng.random() < 0.3:
        return leaf
    return resized(
        leaf, rng.choice([[size], [size if each == 1 and rng.random() < 0.7 else each for each in leaf.sizes]])
    )


def _richness(values: list[Any]) -> tuple[int, ...]:
    """Dims of size 1 broadcast, so they make calls valid that nobody means, and they hide faults."""
    sizes = [leaf.sizes for leaf in leaves(values) if isinstance(leaf, TensorMeta)] or [()]
    return min(sum(size > 1 for size in sizes[0]), 2), -sum(each.count(1) for each in sizes)
