"""The memos of each ShapeEnv. They hold while it learns nothing new, and die with it."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Iterable
from typing import Any

from torch._logging import _internal as logging_state
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fakekernels.hooks.edits import Edits

Mould = dict[str, Any]  # A SymNode's attributes, without the ShapeEnv that they would keep alive.

_ENV_ATTRIBUTES = ShapeEnv._init.__code__.co_names
_LATER_ADDITIONS = ("_replacements_version_counter", "_error_on_new_guards")
_state_of = operator.attrgetter("frozen", "_version_counter", *(x for x in _LATER_ADDITIONS if x in _ENV_ATTRIBUTES))


class Memos:
    __slots__ = ("answers", "calls", "guards", "is_usable", "nodes", "state", "watch")

    def __init__(self, env: Any) -> None:
        self.state, self.guards = _state_of(env), len(env.guards)
        # A frozen one may be specialised for a while. The others must see each step, to validate or replay it.
        self.is_usable = not (env.frozen or env._translation_validation_enabled or env.should_record_events)
        self.nodes: dict[Any, Mould] = {}
        self.answers: dict[Any, Any] = {}
        self.calls: dict[Any, Any] = {}
        self.watch = weakref.ref(env, functools.partial(_memos.pop, id(env)))


_memos: dict[int, Memos] = {}


def memos_of(env: Any) -> Memos | None:
    """Take them before the work whose result is stored: if that adds a guard, the result goes into memos that are over.

    So only work that taught the ShapeEnv nothing is ever skipped.
    """
    memos = _memos.get(id(env))
    if memos is None or memos.guards != len(env.guards) or memos.state != _state_of(env):
        if type(env) is not ShapeEnv:
            return None
        memos = _memos[id(env)] = Memos(env)
    # Draft export logs where each expression came from.
    return memos if memos.is_usable and not logging_state.GET_DTRACE_STRUCTURED else None


def forget_symbolic() -> None:
    _memos.clear()


def mould_of(node: Any) -> Mould:
    return {**vars(node), "shape_env": None}


def cast(mould: Mould, env: Any) -> Any:
    """A new node each time, since tracers tell nodes apart by identity."""
    node: Any = object.__new__(SymNode)
    node.__dict__ = attributes = mould.copy()
    attributes["shape_env"] = env
    return node


def require_attributes(initialiser: Any, names: Iterable[str]) -> None:
    """Tries the attributes of instances in advance, by the code that sets them."""
    if gone := set(names).difference(initialiser.__code__.co_names):
        raise AttributeError(f"{initialiser.__qualname__} does not set {', '.join(sorted(gone))}")


def install(edits: Edits) -> None:
    """A range can narrow with no guard, and with no counter moving."""
    require_attributes(ShapeEnv._init, ("frozen", "guards", "_version_counter", "_translation_validation_enabled"))
    require_attributes(SymNode.__init__, ("shape_env", "pytype", "constant", "_expr", "_hint", "_optimized_summation"))
    narrow = ShapeEnv._update_var_to_range

    def update_var_to_range(env: Any, symbol: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = env.var_to_range.get(symbol)
        try:
            return narrow(env, symbol, *args, **kwargs)
        finally:
            if env.var_to_range.get(symbol) is not before:
                _memos.pop(id(env), None)

    edits.on_undo(forget_symbolic)
    edits.set_attribute(ShapeEnv, "_update_var_to_range", update_var_to_range)
