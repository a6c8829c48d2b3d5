"""Describes a plain call by all that a rule can see of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import SymInt
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.sym_node import SymNode

from fakekernels.compat import HAS_CPP_FAKE_MODE

_STRIDED = torch.strided
_CPP_FAKES = (torch.Tensor, torch.nn.Parameter) if HAS_CPP_FAKE_MODE else ()
_cpp_mode_of: Any = torch._C._maybe_get_fake_mode if HAS_CPP_FAKE_MODE else None  # type: ignore[attr-defined]
_TAGGED = frozenset({bool, float, complex})  # They can equal an int, or each other.
_PLAIN = frozenset({int, type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format})


class NotPlain(Exception):
    """Torch has steps of its own for the call: it holds a constant, a subclass, an unbacked size or the like."""


class Description:
    __slots__ = ("env", "mode", "places", "symbols", "tensors")

    def __init__(self, mode: Any) -> None:
        self.mode, self.env = mode, mode.shape_env
        self.tensors: list[Any] = []
        self.symbols: list[SymInt] = []  # One for each node.
        self.places: dict[int, int] = {}  # Of each node among `symbols`, by its id.

    def of_values(self, values: Iterable[Any]) -> tuple[Any, ...]:
        parts = []
        for value in values:
            kind = type(value)
            if kind is FakeTensor:
                if value.fake_mode is not self.mode or value.constant is not None:
                    raise NotPlain
                parts.append(self._of_tensor(value, value.fake_device))
            elif kind in _PLAIN:
                parts.append(value)
            elif kind is SymInt:
                parts.append(self._of_symbol(value))
            elif kind in _TAGGED:
                parts.append((kind, value))
            elif isinstance(value, (list, tuple)):
                parts.append(self.of_values(value))
            elif kind in _CPP_FAKES and _cpp_mode_of(value) is self.mode:  # That mode has seen to constants.
                parts.append(self._of_tensor(value, value.device))
            else:
                raise NotPlain
        return tuple(parts)

    def _of_tensor(self, x: Any, device: torch.device) -> Any:
        if x.layout is not _STRIDED or x.is_nested or x.is_mkldnn:
            raise NotPlain
        tensors = self.tensors
        for at, earlier in enumerate(tensors):
            if earlier is x:
                return FakeTensor, at
        tensors.append(x)
        numbers: Any = (*x.shape, *x.stride(), x.storage_offset())
        if x._has_symbolic_sizes_strides:
            numbers = tuple([each if type(each) is int else self._of_symbol(each) for each in numbers])
        return x.dtype, device, numbers, x.is_conj(), x.is_neg()

    def _of_symbol(self, size: Any) -> Any:
        """With the node's place, since a result that passes a node on must pass on that very one."""
        node = size.node
        if (place := self.places.get(id(node))) is not None:
            return SymInt, place
        if type(node) is not SymNode or type(node._hint) is not int or node.shape_env is not self.env:
            raise NotPlain
        self.places[id(node)] = len(self.symbols)
        self.symbols.append(size)
        return SymNode, node._expr
