"""A call whose sizes are expressions of symbols, so that it can be traced once and then made at other sizes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from fakekernels.check.model.calls import Call, TensorMeta, map_leaves

# Programs compute sizes, paddings and positions from other sizes, but hardly these.
_CONSTANTS = ("stride", "dilation", "groups", "kernel_size", "output_padding", "step", "storage_offset")


class Sizing(str, enum.Enum):
    FREE = "free sizes"  # A symbol for each size, which is at least 2, as torch.compile has them.
    EXPORTED = "exported sizes"  # The same under torch.export.
    DERIVED = "a derived size"  # One extent is a symbol less 2, as after a convolution, and so may be 0 or 1.
    UNBACKED = "an unbacked size"  # One extent depends on data.
    REMAINDER = "an unbacked remainder"  # One extent is the remainder of a number that depends on data.

    @property
    def is_unbacked(self) -> bool:
        return self in (Sizing.UNBACKED, Sizing.REMAINDER)


@dataclass(frozen=True)
class Size:
    symbol: int
    less: int = 0
    modulus: int = 0

    def at(self, values: Sequence[Any]) -> Any:
        value = values[self.symbol]
        return value % self.modulus if self.modulus else value - self.less if self.less else value


@dataclass(frozen=True)
class Outside:
    """The stride of a dim that lies right outside another."""

    inner: int


class Template(NamedTuple):
    call: Call  # With `Size` in place of some ints, and `Size` or `Outside` in place of some strides.
    examples: tuple[int, ...]  # A value for each symbol, which gives the original call.
    sizing: Sizing

    @classmethod
    def of(cls, call: Call, sizing: Sizing, rng: Random) -> Template | None:
        """None if the call has nothing to make symbolic."""
        examples: list[int] = []

        def free(value: int) -> Size | int:
            if value < 2:
                return value
            examples.append(value)
            return Size(len(examples) - 1)

        if sizing in (Sizing.FREE, Sizing.EXPORTED):
            symbolic = _with_sizes(call, free, free if rng.random() < 0.5 else int, free)
            return cls(symbolic, tuple(examples), sizing) if examples else None
        extents = {size for meta in call.tensors for size in meta.sizes}
        _with_sizes(call, int, lambda value: extents.add(value) or value, int)  # type: ignore[func-returns-value]
        if not (candidates := sorted(extent for extent in extents if extent >= 0)):
            return None
        chosen = rng.choice(candidates)
        if sizing is Sizing.DERIVED:
            size, example = Size(0, less=2), chosen + 2
        elif sizing is Sizing.REMAINDER:
            modulus = 8 * (chosen // 8 + 1)
            size, example = Size(0, modulus=modulus), chosen + modulus
        else:
            size, example = Size(0), chosen

        def replace(value: int) -> Size | int:
            return size if value == chosen else value

        return cls(_with_sizes(call, replace, replace, int), (example,), sizing)

    def at(self, values: Sequence[Any], larger: Callable[[Any, int], Any] = max) -> Call:
        """The call for these values of the symbols, which may be symbolic themselves."""

        def fill(leaf: Any) -> Any:
            if not isinstance(leaf, TensorMeta):
                return leaf.at(values) if isinstance(leaf, Size) else leaf
            sizes = tuple(map(fill, leaf.sizes))

            def stride(step: Any) -> Any:
                if isinstance(step, Outside):
                    return stride(leaf.strides[step.inner]) * larger(sizes[step.inner], 1)
                return fill(step)

            return leaf._replace(sizes=sizes, strides=tuple(map(stride, leaf.strides)))

        return Call(self.call.op, tuple(map_leaves(fill, self.call.args)), map_leaves(fill, self.call.kwargs))

    def trials(self, rng: Random) -> Iterator[tuple[int, ...]]:
        """The examples first. Equal sizes that change together mostly stay valid; one that changes alone does not."""
        examples = self.examples
        yield examples
        if self.sizing is Sizing.DERIVED or self.sizing.is_unbacked:
            least = 2 if self.sizing is Sizing.DERIVED else 0
            yield from ((value,) for value in sorted({least, least + 1, least + 2, examples[0] + 1} - {*examples}))
            return
        for old in rng.sample(sorted({*examples}), min(len({*examples}), 3)):
            new = rng.choice([each for each in (2, old + 1, 2 * old, old + 16) if each != old])
            yield tuple(new if value == old else value for value in examples)
        for at in rng.sample(range(len(examples)), min(len(examples), 4)):
            new = rng.choice([each for each in (2, examples[at] - 1, examples[at] + 5) if 2 <= each != examples[at]])
            yield (*examples[:at], new, *examples[at + 1 :])


Replace = Callable[[int], Any]


def _with_sizes(call: Call, size: Replace, argument: Replace, stride: Replace) -> Call:
    """Each tensor gets a storage of its own. `stride` gets those strides that do not follow from the sizes."""

    def tensor(meta: TensorMeta, storage: int) -> TensorMeta:
        strides: list[Any] = list(meta.strides)
        inner: dict[int, int] = {}
        for dim in sorted(range(len(strides)), key=lambda dim: (meta.strides[dim], meta.sizes[dim] > 1, -dim)):
            step = meta.strides[dim]
            strides[dim] = Outside(inner[step]) if step and step in inner else stride(step)
            inner[step * max(meta.sizes[dim], 1)] = dim
        sizes = tuple(map(size, meta.sizes))
        return meta._replace(sizes=sizes, strides=tuple(strides), offset=0, capacity=0, storage=storage)

    def is_symbolic(parameter: Any) -> bool:
        return "SymInt" in parameter.real_type.str() and parameter.name not in _CONSTANTS

    values = [
        map_leaves(lambda leaf: argument(leaf) if type(leaf) is int else leaf, value)
        if is_symbolic(parameter)
        else value
        for parameter, value in call.named()
    ]
    return call.with_arguments(values).with_tensors(tensor(meta, at) for at, meta in enumerate(call.tensors))


class Reuse(NamedTuple):
    """A trace of `template`, put to use where its symbols have these values."""

    template: Template
    values: tuple[int, ...]

    def __str__(self) -> str:
        return f"a trace with {self.template.sizing.value} of {self.template.at(self.template.examples)}"
