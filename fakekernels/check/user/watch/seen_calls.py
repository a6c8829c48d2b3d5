"""Which calls a watch need not check again."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Any

from fakekernels.check.model.calls import TensorMeta

_MOST_REMEMBERED = 20_000


class Memory:
    """The most recent calls that need no second look."""

    def __init__(self) -> None:
        self._keys: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, key: int) -> bool:
        is_known = key in self._keys
        if is_known:
            self._keys.move_to_end(key)
        return is_known

    def add(self, key: int) -> None:
        self._keys[key] = None
        if len(self._keys) > _MOST_REMEMBERED:
            self._keys.popitem(last=False)


def essence_of(leaf: Any) -> Any:
    """A learning rate or a batch's offset changes at every step, and changes no layout."""
    if isinstance(leaf, TensorMeta):
        return leaf._replace(offset=min(leaf.offset, 2 + leaf.offset % 2))
    return (leaf > 0, leaf < 0) if type(leaf) is float and math.isfinite(leaf) else leaf
