"""A fault without the sizes of its call, so that a baseline knows it again in another batch."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

from fakekernels.check.model.calls import Call, TensorMeta, format_arguments
from fakekernels.check.model.verdict import Difference

_TENSOR = re.compile(r"(\w+)\[([\d, ]*)\]/\[([-\d, ]*)\]")  # As `TensorMeta` is shown.
_ERROR = re.compile(r"(\w*(?:Error|Exception)):.*", re.DOTALL)
_OFFSET, _NUMBER = re.compile(r"\+\d+"), re.compile(r"\d+(\.\d+)?(e[-+]\d+)?")


def pattern_of(call: Call, difference: Difference) -> str:
    """Such as `(float32[n, n]/(1, 0)): output 0 is float32[n, n]/(0, 1), not float32[n, n]/(1, 0)`."""
    real_sizes = [_numbers(each[2]) for each in _TENSOR.finditer(difference.real)]
    real, fake = _text(difference.real, []), _text(difference.fake, real_sizes)
    return f"({format_arguments(call.args, call.kwargs, _argument)}): {difference.where} is {real}, not {fake}"


def _argument(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(each for each, _ in itertools.groupby(map(_argument, value)))}]"
    if isinstance(value, TensorMeta):
        return _text(str(value), [])
    if isinstance(value, str):
        return repr(value) if value.isidentifier() else "str"  # A mode stays, and a path does not.
    return type(value).__name__ if type(value) in (int, float, complex) else str(value)


def _text(text: str, real_sizes: Sequence[Sequence[int]]) -> str:
    """A message may hold addresses and paths, so only its type is kept."""
    if error := _ERROR.match(text):
        return error[1]
    if not _TENSOR.search(text):
        return _NUMBER.sub("n", text)
    others = iter(real_sizes)
    text = _TENSOR.sub(lambda each: each[1] + _layout(_numbers(each[2]), _numbers(each[3]), next(others, ())), text)
    return re.sub(r" on (\w+):\d+", r" on \1", _OFFSET.sub("+n", text))


def _numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(",") if each]


def _layout(sizes: Sequence[int], strides: Sequence[int], real: Sequence[int]) -> str:
    """Sizes as 0, 1 or n, with + or - if they exceed the real ones or fall short; then the dims, outermost first."""
    shown = [str(size) if size < 2 else "n" for size in sizes]
    for dim, (size, other) in enumerate(zip(sizes, real, strict=False) if len(real) == len(sizes) else ()):
        shown[dim] += "+" * (size > other) + "-" * (size < other)
    order = sorted((dim for dim, size in enumerate(sizes) if size > 1), key=lambda dim: -strides[dim])
    spans = [sizes[dim] * strides[dim] for dim in order[1:]]
    is_dense = 0 in sizes or all(strides[dim] == span for dim, span in zip(order, [*spans, 1], strict=False))
    return f"[{', '.join(shown)}]/({', '.join(map(str, order))}){' not dense' * (not is_dense)}"
