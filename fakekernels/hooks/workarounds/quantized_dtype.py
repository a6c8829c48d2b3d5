"""No fake tensor can be quantized, so one that stands for such has its input's dtype, and a trace keeps what it reads.

The fakes stay as they are. Each is marked with its real dtype, and the program's questions are answered from that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook

_QUANTIZE = "quantize_per_tensor"
_MARK = "fakekernels_quantized"
_ANSWERS = {
    "dtype": lambda x, dtype: dtype,
    "is_quantized": lambda x, dtype: True,
    "is_floating_point": lambda x, dtype: False,
    "element_size": lambda x, dtype: dtype.itemsize,
    "itemsize": lambda x, dtype: dtype.itemsize,
    "nbytes": lambda x, dtype: dtype.itemsize * x.numel(),
}


class _Seen:
    anything = False  # Most programs quantize nothing, and need not be followed.


def install(choice: Choice, edits: Edits) -> None:
    note, make = compat.current("note_torch_function"), compat.current("make_tensor_variable")

    @functools.wraps(note)
    def note_torch_function(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _Seen.anything and _name(func) != _QUANTIZE:
            return note(mode, func, types, args, kwargs)
        name = _name(func.__self__ if _name(func) == "__get__" else func)
        if name in _ANSWERS and (dtype := getattr(args[0], _MARK, None)):
            return _ANSWERS[name](args[0], dtype)
        if name == "dequantize" and hasattr(args[0], _MARK):  # A fake is returned as it is, and has only one mark.
            args = (note(mode, torch.ops.aten.alias.default, types, args[:1]),)
        result, given = note(mode, func, types, args, kwargs), compat.tree_leaves((args, kwargs))
        marks = [getattr(each, _MARK, None) if isinstance(each, Tensor) else None for each in given]
        for x in compat.tree_leaves(result):
            if dtype := _dtype_of(x, name, given, marks):
                setattr(x, _MARK, dtype)
        return result

    @functools.wraps(make)
    def make_tensor_variable(variable: Any, proxy: Any, **facts: Any) -> None:
        node = proxy.node
        if _Seen.anything or _name(node.target) == _QUANTIZE:
            maker = node.args[0] if _is_unpacking(node) else node
            given = compat.tree_leaves((maker.args, maker.kwargs))
            marks = [getattr(each, _MARK, None) for each in given]
            if dtype := _dtype_of(node.meta.get("example_value"), _name(maker.target), given, marks):
                setattr(node, _MARK, dtype)
                facts |= {"dtype": dtype, "is_quantized": True}
        make(variable, proxy, **facts)

    edits.replace("note_torch_function", note_torch_function)
    edits.replace("make_tensor_variable", make_tensor_variable)


def _is_unpacking(node: Any) -> bool:
    return node.target is operator.getitem and not isinstance(node.args[0].meta.get("example_value"), Tensor)


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", function if isinstance(function, str) else "")).partition(".")[0]


def _dtype_of(result: Any, name: str, given: Sequence[Any], marks: Sequence[Any]) -> torch.dtype | None:
    """An operator on a quantized tensor gives another, unless it gives integers or is there to do otherwise."""
    if not isinstance(result, (compat.FakeTensor, compat.FunctionalTensor)) or not result.dtype.is_floating_point:
        return None
    if name == _QUANTIZE:
        _Seen.anything = True
        return next((each for each in given if isinstance(each, torch.dtype)), None)
    is_plain = name in ("dequantize", "int_repr") or name.startswith("q_")
    return None if is_plain else next(filter(None, marks), None)


def repro() -> None:
    def scaled(x: torch.Tensor) -> torch.Tensor:
        codes = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
        return codes.dequantize() * codes.element_size()

    x = torch.arange(3.0)
    torch.testing.assert_close(torch.compile(scaled, backend="eager", fullgraph=True)(x), scaled(x))


HOOK = Hook(
    "quantized_dtype",
    WORKAROUND,
    install,
    edits="TorchFunctionMetadataMode, and Dynamo's TensorVariable",
    why="A traced program that asks for the dtype or element size of a quantized tensor silently gets its input's.",
    waits_for=compat.DYNAMO,
    repro=repro,
)
