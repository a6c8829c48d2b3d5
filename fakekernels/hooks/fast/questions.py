"""Memoises what is asked of backed sizes, where the answer needs no new guard."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import TLS, ShapeEnv

from fakekernels.hooks.edits import Edits
from fakekernels.hooks.fast.memos import memos_of

_ABSENT = object()


def _evaluate(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def evaluate_sym_node(env: Any, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        if type(hint := sym_node._hint) is not bool or (memos := memos_of(env)) is None:
            return stock(env, sym_node, *args, **kwargs)
        key = sym_node._expr, hint, args, *kwargs.items(), getattr(TLS, "suppress_guards", False)
        if (answer := memos.answers.get(key)) is None:
            answer = memos.answers[key] = stock(env, sym_node, *args, **kwargs)
        return answer

    return evaluate_sym_node


def _expect_true(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def expect_true(node: Any, file: Any, line: Any) -> Any:
        if node._hint is not True or (memos := memos_of(node.shape_env)) is None:
            return stock(node, file, line)
        key = stock, node._expr, getattr(TLS, "suppress_guards", False)
        if (answer := memos.answers.get(key)) is None:
            answer = memos.answers[key] = stock(node, file, line)
        return answer

    return expect_true


def _of_expression(stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a method that depends on the node's expression alone."""

    @functools.wraps(stock)
    def method(node: Any) -> Any:
        if node._hint is None or (memos := memos_of(node.shape_env)) is None:
            return stock(node)
        key = stock, node._expr, node.pytype
        if (answer := memos.answers.get(key, _ABSENT)) is _ABSENT:
            answer = memos.answers[key] = stock(node)
        return answer

    return method


def _static_answer(stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(stock)
    def static_eval_sym_bool(x: Any) -> Any:
        node = getattr(x, "node", None)
        if type(node) is not SymNode or type(node._hint) is not bool or (memos := memos_of(node.shape_env)) is None:
            return stock(x)
        key = stock, node._expr
        if (answer := memos.answers.get(key, _ABSENT)) is _ABSENT:
            answer = memos.answers[key] = stock(x)
        return answer

    return static_eval_sym_bool


def install(edits: Edits) -> None:
    edits.set_attribute(ShapeEnv, "evaluate_sym_node", _evaluate(ShapeEnv.evaluate_sym_node))
    edits.set_attribute(SymNode, "expect_true", _expect_true(SymNode.expect_true))
    for name in ("maybe_as_int", "str"):
        edits.set_attribute(SymNode, name, _of_expression(getattr(SymNode, name)))
    edits.set_attribute(symbolic_shapes, "_static_eval_sym_bool", _static_answer(symbolic_shapes._static_eval_sym_bool))
