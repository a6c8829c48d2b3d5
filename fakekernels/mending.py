"""What compiled code calls when a real result fails Inductor's assertion: it is copied into the predicted layout.

Generated code names this module, and saved artifacts keep that code. So `mend` must keep its name and parameters.
"""

from __future__ import annotations

import contextlib
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.layouts import dense


class WrongStridesWarning(RuntimeWarning):
    """An operator's fake kernel predicts other strides than its real kernel gives, and each call costs a copy."""


_warned: set[str] = set()
_refusals: set[object] = set()


@contextlib.contextmanager
def refused() -> Iterator[None]:
    """The assertion stands, in every thread, since a backward may run in another. A check must see the fault."""
    _refusals.add(block := object())
    try:
        yield
    finally:
        _refusals.remove(block)


def mend(
    results: Any,
    path: Sequence[Any],
    predicted: tuple[Sequence[int], Sequence[int], torch.dtype],
    op: str,
    inputs: Sequence[Any],
    error: Exception | None,
    obstacle: str = "",
    is_returned: bool = False,
) -> Any:
    """`results`, with a copy in place of the tensor at `path`. If no copy will do, `error` is raised, if any."""
    if path:
        at, rest = path[0], path[1:]
        mended = dict(results) if isinstance(results, dict) else list(results)
        mended[at] = mend(results[at], rest, predicted, op, inputs, error, obstacle, is_returned)
        return mended
    sizes, strides, dtype = predicted
    layouts = f"{op} returned {_described(results)}, but its fake kernel predicted {_spelt(dtype, sizes, strides)}."
    if (obstacle := _obstacle(results, sizes, strides, dtype, inputs) or obstacle) or _refusals:
        if error is None:
            return results
        why = f" A copy cannot mend that: {obstacle}." if obstacle else ""
        error.args = (f"fakekernels: {layouts}{why} {advice(op)}\n{error}".rstrip(),)
        raise error
    if op not in _warned:
        message = f"fakekernels: {layouts} Compiled code now copies each such result that it reads. {advice(op)}"
        warnings.warn(message, WrongStridesWarning, stacklevel=1)
        _warned.add(op)
    if is_returned:
        return results
    return torch.empty_strided(sizes, strides, dtype=dtype, device=results.device).copy_(results.detach())


def _obstacle(x: Any, sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype, inputs: Sequence[Any]) -> str:
    if not _is_strided(x):
        return "it is no dense tensor"
    if tuple(x.shape) != tuple(sizes):
        return "the sizes differ"
    if x.dtype != dtype:
        return "the dtypes differ"
    if any(_is_strided(each) and compat.is_alias_of(x, each) for each in inputs):
        return "the result shares its memory with an input, and a copy would not"
    return "elements overlap in the predicted layout" if dense.may_overlap(sizes, strides) else ""


def _is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided and not x.is_nested


def _spelt(dtype: torch.dtype, sizes: Sequence[int], strides: Sequence[int]) -> str:
    return f"{str(dtype).removeprefix('torch.')} of sizes {tuple(sizes)} and strides {tuple(strides)}"


def _described(x: Any) -> str:
    if not _is_strided(x):
        return f"a {x.layout} tensor" if isinstance(x, Tensor) else f"a {type(x).__name__}"
    offset = f" at storage offset {x.storage_offset()}" if x.storage_offset() else ""
    return _spelt(x.dtype, x.shape, x.stride()) + offset + " with the conjugate bit" * x.is_conj()


def advice(op: str, *, names_program: bool = True) -> str:
    main = sys.modules.get("__main__")
    module, script = getattr(getattr(main, "__spec__", None), "name", None), getattr(main, "__file__", None)
    program = "PROGRAM.py"
    if names_program and (module or script):
        program = f"-m {module.removesuffix('.__main__')}" if module else shlex.quote(str(script))
    namespace = op.partition(".")[0]
    if namespace == "aten" or "." not in op:
        return f"`fakekernels run {program}` gives a repro, and `fakekernels report` a report for PyTorch."
    return f"`fakekernels run --variants --namespace {namespace} {program}` writes a right fake."
