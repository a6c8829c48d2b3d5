"""Memoises arithmetic on backed sizes. Unbacked sizes and floats go torch's way."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import SymBool, SymInt
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode, wrap_node

from fakekernels.hooks.edits import Edits
from fakekernels.hooks.fast.memos import Mould, cast, memos_of, mould_of
from fakekernels.hooks.fast.proxies import active_proxy_mode, without_proxy_mode

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# SymNode's methods, and the function that a tracer records for each.
_METHODS: dict[str, Any] = {
    **{
        name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", "floordiv", "and_", "or_", *_COMPARISONS)
    },
    "int_floordiv": operator.floordiv,
    "sym_and": operator.and_,
    "sym_or": operator.or_,
    "sym_max": torch.sym_max,
    "sym_min": torch.sym_min,
}
_REFLECTED = ("add", "sub", "mul", "mod", "int_floordiv")
_EXACT = (int, bool)


def _memoised(function: Any, stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(stock)
    def method(one: Any, other: Any) -> Any:
        if type(other) is not SymNode or type(one._hint) not in _EXACT or type(other._hint) not in _EXACT:
            return stock(one, other)
        if (memos := memos_of(env := one.shape_env)) is None or other.shape_env is not env:
            return stock(one, other)
        if (proxy_mode := active_proxy_mode()) is not None:
            if type(proxy_mode) is not proxy_tensor.ProxyTorchDispatchMode or not _is_recorded(function, one, other):
                return stock(one, other)
            return without_proxy_mode(proxy_mode, record, proxy_mode.tracer, one, other)
        sums = one._optimized_summation, other._optimized_summation
        key = function, one._expr, other._expr, one._hint, other._hint, one.pytype, sums
        if (mould := memos.nodes.get(key)) is not None:
            return cast(mould, env)
        result = stock(one, other)
        memos.nodes[key] = mould_of(result)
        return result

    def record(tracer: Any, one: Any, other: Any) -> Any:
        result = method(one, other)
        proxy_tensor._sym_register(tracer, function, (wrap_node(one), wrap_node(other)), wrap_node(result))
        return result

    return method


def _is_recorded(function: Any, one: Any, other: Any) -> bool:
    """As it stands. Torch drops a factor of 1, folds constants, and turns comparisons with a constant around."""
    if one.constant is None and other.constant is None:
        return one.pytype is other.pytype and (one.pytype is int or function in (operator.and_, operator.or_))
    if one.pytype is not int or other.pytype is not int:
        return False
    if function is operator.mul and 1 in (one.constant, other.constant):
        return False
    return one.constant is None or (other.constant is None and function in (operator.add, operator.sub, operator.mul))


def _operator(name: str, stock: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Any, Any], Any]:
    """For SymInt, whose own methods first try every promotion."""
    method = getattr(SymNode, name)

    @functools.wraps(stock)
    def magic(self: Any, other: Any) -> Any:
        node = self.node
        if type(node) is not SymNode:
            return stock(self, other)
        if type(other) is int:
            operand = node.wrap_int(other)
        elif type(other) is not SymInt or type(operand := other.node) is not SymNode:
            return stock(self, other)
        result = method(operand, node) if is_reflected else method(node, operand)
        if result.constant is not None:
            return result.constant
        return SymInt(result) if result.pytype is int else SymBool(result)

    return magic


def _wrap_int(stock: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    @functools.wraps(stock)
    def wrap_int(node: Any, num: int) -> Any:
        if type(num) is not int or (memos := memos_of(node.shape_env)) is None:
            return stock(node, num)
        mould: Mould | None = memos.nodes.get(num)
        if mould is None:
            mould = memos.nodes[num] = mould_of(stock(node, num))
        return cast(mould, node.shape_env)

    return wrap_int


def install(edits: Edits) -> None:
    for name, function in _METHODS.items():
        edits.set_attribute(SymNode, name, _memoised(function, getattr(SymNode, name)))
    edits.set_attribute(SymNode, "wrap_int", _wrap_int(SymNode.wrap_int))
    for name in (*_REFLECTED, *_COMPARISONS):
        for prefix in ("", "r") if name in _REFLECTED else ("",):
            magic = f"__{prefix}{name}__"
            edits.set_attribute(SymInt, magic, _operator(name, getattr(SymInt, magic), is_reflected=bool(prefix)))
