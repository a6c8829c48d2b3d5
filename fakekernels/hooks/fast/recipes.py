"""A rule's answer with the arguments taken out, from which an equal call gets its fakes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import SymInt

from fakekernels.dispatch.allocate import allocate, storage_bytes, view
from fakekernels.hooks.fast.keys import Description, NotPlain
from fakekernels.hooks.fast.memos import Mould, cast, mould_of
from fakekernels.rules.results import Spec, View

Make = Callable[[Any, list[Any], list[Any]], Any]  # From the mode, the call's tensors, and its pool of numbers.


class Recipe:
    """Its numbers are places in a pool: the call's symbols, and then those that the rule brought."""

    __slots__ = ("_brought", "_make")

    def __init__(self, call: Description, device: torch.device, result: Any) -> None:
        """Raises NotPlain for an answer that cannot be made again."""
        self._brought: list[int | Mould | tuple[int]] = []  # A constant, a new node, or a tensor's `numel()`.
        self._make = _Writer(call, device, self._brought).maker(result)

    def make(self, call: Description) -> Any:
        pool: list[Any] = call.symbols
        for each in self._brought:
            if isinstance(each, dict):
                pool.append(SymInt(cast(each, call.env)))
            else:
                pool.append(each if isinstance(each, int) else call.tensors[each[0]].numel())
        return self._make(call.mode, call.tensors, pool)


class _Writer:
    def __init__(self, call: Description, device: torch.device, brought: list[Any]) -> None:
        self._call, self._device, self._brought = call, device, brought
        self._places = dict(call.places)
        self._alive: list[Any] = []  # So that no id is used again.

    def maker(self, result: Any) -> Make:
        """What it returns must hold neither the call nor this writer, which would keep the ShapeEnv alive."""
        kind = type(result)
        if kind is Spec:
            return self._allocator(result)
        if kind is View:
            return self._viewer(result)
        if isinstance(result, torch.Tensor):
            at = self._argument(result)
            return lambda mode, tensors, pool: tensors[at]
        if kind in (tuple, list):
            makers = list(map(self.maker, result))
            return lambda mode, tensors, pool: kind([make(mode, tensors, pool) for make in makers])
        if result is None:
            return lambda mode, tensors, pool: None
        raise NotPlain

    def _allocator(self, spec: Spec) -> Make:
        device, (_, _, *rest) = self._device, spec
        if all(type(each) is int for each in (*spec.sizes, *spec.strides)):
            return lambda mode, tensors, pool: allocate(mode, device, spec, None)
        sizes, strides = self._all(spec.sizes), self._all(spec.strides)
        nbytes = None if (count := storage_bytes(spec)) is None else self._place(count)
        return _symbolic_allocator(device, sizes, strides, nbytes, rest)

    def _viewer(self, result: View) -> Make:
        device, at = self._device, self._argument(result.base)
        sizes, strides, offset = self._all(result.sizes), self._all(result.strides), self._place(result.offset)
        return lambda mode, tensors, pool: view(
            mode, device, tensors[at], [pool[i] for i in sizes], [pool[i] for i in strides], pool[offset]
        )

    def _argument(self, tensor: Any) -> int:
        for at, each in enumerate(self._call.tensors):
            if each is tensor:
                return at
        raise NotPlain

    def _all(self, numbers: Sequence[Any]) -> list[int]:
        return list(map(self._place, numbers))

    def _place(self, number: Any) -> int:
        if type(number) is int:
            return self._bring(number)
        if type(number) is not SymInt or type(number.node._hint) is not int or not self._call.symbols:
            raise NotPlain
        node = number.node
        if id(node) not in self._places:
            counts = [getattr(x.numel(), "node", None) for x in self._call.tensors]
            owners = [(at,) for at, count in enumerate(counts) if count is node]
            self._places[id(node)] = self._bring(owners[0] if owners else mould_of(node))
            self._alive.append(node)
        return self._places[id(node)]

    def _bring(self, entry: Any) -> int:
        self._brought.append(entry)
        return len(self._call.symbols) + len(self._brought) - 1


def _symbolic_allocator(
    device: torch.device, sizes: list[int], strides: list[int], nbytes: int | None, rest: list[Any]
) -> Make:
    def make(mode: Any, tensors: list[Any], pool: list[Any]) -> Any:
        spec = Spec([pool[i] for i in sizes], [pool[i] for i in strides], *rest)
        return allocate(mode, device, spec, None if nbytes is None else pool[nbytes])

    return make
