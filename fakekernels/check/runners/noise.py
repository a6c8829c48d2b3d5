"""Values that the inputs do not determine: uninitialised memory, and what an operator's own generator draws."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.check.model.cases import is_plain, tensors_in, write_into
from fakekernels.check.runners.capture import lazy_bits_honoured
from fakekernels.check.runners.effects import snapshot
from fakekernels.check.runners.state import generators_restored
from fakekernels.compat import DispatchKey, OpOverload, TorchDispatchMode, schema_of
from fakekernels.schemas import find_overload, has_kernel, namespace_of, qualified

_EMPTY = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
_TOLERANCE = 2e-3


class Poison(TorchDispatchMode):
    """Fills uninitialised tensors. What depends on their memory differs between two fills."""

    supports_higher_order_operators = True

    def __init__(self, fill: int) -> None:
        super().__init__()
        self._fill = fill

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with lazy_bits_honoured():
            result = func(*args, **(kwargs or {}))
        if isinstance(func, OpOverload) and compat.operator_name_of(func) in _EMPTY and is_plain(result):
            result.fill_(self._fill)
        return result


@contextmanager
def noise_repeated(ops: Iterable[str]) -> Iterator[None]:
    """Within it, a custom operator that has a generator of its own gives the same values for the same inputs.

    A kernel of ours stands at a dispatch key that every call passes, compiled or not.
    """
    with ExitStack() as stack:
        for name in ops:
            op = find_overload(name)
            if not schema_of(op).is_mutable and not has_kernel(op, "BackendSelect"):
                library = stack.enter_context(compat.scoped_library(namespace_of(name), "IMPL"))
                library.impl(qualified(name), functools.partial(_call, op, []), "BackendSelect", with_keyset=True)
        yield


def _call(
    op: OpOverload, drawn: list[tuple[list[Tensor], list[Tensor]]], keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    call = functools.partial(op.redispatch, keys.remove(DispatchKey.BackendSelect), *args, **kwargs)
    inputs = tensors_in((args, kwargs))
    if not all(map(is_plain, inputs)) or compat.get_dispatch_mode(compat.FAKE_MODE_KEY):
        return call()
    with generators_restored():
        first = tensors_in(call())
    outputs = tensors_in(result := call())
    if _are_close(first, outputs):
        return result
    earlier = next((old for given, old in drawn if _are_close(given, inputs) and _are_alike(old, outputs)), None)
    if earlier is None:
        drawn.append((snapshot(inputs), snapshot(outputs)))
    for output, values in zip(outputs, earlier or (), strict=False):
        write_into(output, values)
    return result


def _are_alike(ones: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return [(x.shape, x.dtype) for x in ones] == [(x.shape, x.dtype) for x in others]


def _are_close(ones: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    pairs = zip(ones, others, strict=False)
    return _are_alike(ones, others) and all(
        torch.allclose(x.to(torch.cdouble), y.to(torch.cdouble), _TOLERANCE, _TOLERANCE, equal_nan=True)
        for x, y in pairs
    )
