"""The operator with which compiled code puts a doubtful call to the real kernel, for the sake of its error.

The call is made on copies, and its results are dropped. So where the kernel takes it, the program is stock's.
"""

from __future__ import annotations

import base64
import functools
import itertools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.dispatch.standing import directly
from fakekernels.schemas import find_overload

_WIDEST = torch.complex128.itemsize


class _Number(NamedTuple):
    """A symbolic integer, by its place among those that are passed at run time."""

    at: int


class _Operand(NamedTuple):
    sizes: Sequence[Any]
    strides: Sequence[Any]
    offset: Any
    dtype: torch.dtype
    device: torch.device
    storage: int  # Operands that share memory have the same.


def record(op: str, args: Sequence[Any], kwargs: dict[str, Any], *, with_values: bool) -> None:
    """Without values, the trial holds no tensor up, and the kernel gets zeros."""
    numbers: list[torch.SymInt] = []
    tensors: list[Tensor] = []

    def written(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors.append(value)
            storage = next(at for at, each in enumerate(tensors) if compat.is_alias_of(each, value))
            sizes, strides, offset = written([value.shape, value.stride(), value.storage_offset()])
            return _Operand(sizes, strides, offset, value.dtype, value.device, storage)
        if isinstance(value, torch.SymInt):
            numbers.append(value)
            return _Number(len(numbers) - 1)
        if isinstance(value, (list, tuple)):
            return list(map(written, value))
        return None if isinstance(value, torch.Generator) else value

    if any(isinstance(each, (torch.SymFloat, torch.SymBool)) for each in compat.tree_leaves((args, kwargs))):
        return
    call = pickle.dumps(written([args, list(kwargs), list(kwargs.values())]))
    TRIAL(op, base64.b64encode(call).decode(), numbers, tensors if with_values else [])


def _filled(value: Any, numbers: Sequence[int]) -> Any:
    if type(value) is _Operand:
        return _Operand(*_filled(list(value), numbers))
    if type(value) is list:
        return [_filled(each, numbers) for each in value]
    return numbers[value.at] if type(value) is _Number else value


def _bytes_reached(x: _Operand) -> int:
    """Rounded up, so that the memory can be viewed as any dtype."""
    last = x.offset + sum(max(size - 1, 0) * step for size, step in zip(x.sizes, x.strides, strict=True))
    return -(-(last + 1) * x.dtype.itemsize // _WIDEST) * _WIDEST


def _rebuilt(call: str, numbers: Sequence[int], values: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
    leaves, structure = compat.tree_flatten(
        _filled(pickle.loads(base64.b64decode(call)), numbers), lambda each: type(each) is _Operand
    )
    operands = {at: each for at, each in enumerate(leaves) if type(each) is _Operand}
    largest = {each.storage: each for each in sorted(operands.values(), key=_bytes_reached)}
    memory = {key: torch.zeros(_bytes_reached(x), dtype=torch.uint8, device=x.device) for key, x in largest.items()}
    for (at, x), source in itertools.zip_longest(operands.items(), values):
        leaves[at] = memory[x.storage].view(x.dtype).as_strided(x.sizes, x.strides, x.offset)
        if source is not None:
            once = tuple(slice(None if step else 1) for step in x.strides)  # An expanded dim cannot be written to.
            leaves[at][once].copy_(source[once])
    args, names, named = compat.tree_unflatten(leaves, structure)
    return args, dict(zip(names, named, strict=True))


@functools.lru_cache(maxsize=1024)
def _is_refused(op: str, call: str, numbers: tuple[int, ...]) -> bool:
    """By the rule, now that the sizes are known."""
    try:
        with compat.FakeTensorMode(allow_fallback_kernels=False):
            args, kwargs = _rebuilt(call, numbers, ())
            directly(find_overload(op), *args, **kwargs)
    except Exception as error:
        return hasattr(error, "refused_by")
    return False


def _try(op: str, call: str, numbers: Sequence[int], values: Sequence[Tensor]) -> None:
    if _is_refused(op, call, tuple(numbers)):
        args, kwargs = _rebuilt(call, numbers, values)
        find_overload(op)(*args, **kwargs)


_library = torch.library.Library("fakekernels", "FRAGMENT")  # noqa: TOR901
_library.define("trial(str op, str call, SymInt[] numbers, Tensor[] values) -> ()", tags=[torch.Tag.flexible_layout])
_library.impl("trial", _try, "CompositeExplicitAutograd")
torch.library.register_fake("fakekernels::trial", lambda *args: None, lib=_library)
TRIAL = torch.fx.node.has_side_effect(torch.ops.fakekernels.trial.default)
