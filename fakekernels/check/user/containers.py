"""Takes a user's arguments apart and puts them together again, also where pytree does not look."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import torch

from fakekernels.compat import tree_flatten, tree_unflatten

Build = Callable[[Iterator[Any]], Any]
_DEEPEST_SEARCH = 4


class Flat:
    """The user's containers are copied and never changed. One that holds no tensor is a leaf."""

    def __init__(self, tree: Any) -> None:
        self.leaves: list[Any] = []
        self.sealed: list[str] = []  # The types of the leaves that hold tensors all the same.
        self._build = self._flatten(tree, ())

    def rebuilt(self, leaves: list[Any]) -> Any:
        return self._build(iter(leaves))

    def _flatten(self, tree: Any, around: tuple[int, ...]) -> Build:
        children, spec = tree_flatten(tree)
        builds = [self._open(each, around) for each in children]
        return lambda leaves: tree_unflatten([build(leaves) for build in builds], spec)

    def _open(self, value: Any, around: tuple[int, ...]) -> Build:
        if id(value) not in around and not isinstance(value, torch.Tensor) and _holds_tensor(value):
            if _can_copy(value):
                build = self._flatten((_items(value), _attributes(value)), (*around, id(value)))
                return lambda leaves: _copied(value, *build(leaves))
            self.sealed += {type(value).__name__} - set(self.sealed)
        self.leaves.append(value)
        return next


def _items(value: Any) -> Any:
    return (
        dict(value) if isinstance(value, (dict, MappingProxyType)) else list(value) if isinstance(value, list) else None
    )


def _attributes(value: Any) -> dict[str, Any]:
    names = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    own = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return own | (getattr(value, "__dict__", {}) if not isinstance(value, MappingProxyType) else {})


def _holds_tensor(value: Any, depth: int = _DEEPEST_SEARCH) -> bool:
    """A module's or a function's tensors are its state, and no input."""
    if isinstance(value, torch.Tensor) or not depth or callable(value) or isinstance(value, type(torch)):
        return isinstance(value, torch.Tensor)
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple, set)) else ()
    return any(_holds_tensor(each, depth - 1) for each in (*inner, *_attributes(value).values()))


def _can_copy(value: Any) -> bool:
    if isinstance(value, (dict, list, MappingProxyType, SimpleNamespace)) or dataclasses.is_dataclass(value):
        return True
    return isinstance(value, Mapping) and _holds_tensor(_attributes(value))


def _copied(value: Any, items: Any, attributes: dict[str, Any]) -> Any:
    if isinstance(value, MappingProxyType):
        return MappingProxyType(items)
    twin = copy.copy(value)
    for name, each in attributes.items():
        object.__setattr__(twin, name, each)  # A dataclass may be frozen.
    for key, each in items.items() if isinstance(items, dict) else enumerate(items or ()):
        (dict if isinstance(twin, dict) else list).__setitem__(twin, key, each)
    return twin
