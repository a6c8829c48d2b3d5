"""Traces a call once with symbolic sizes, and tells what that trace says at other sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from fakekernels.check.model.calls import Describer, Outcome, TensorMeta, leaves
from fakekernels.check.model.templates import Sizing, Template
from fakekernels.check.runners.fake import new_mode
from fakekernels.check.runners.sizes import SizeReader
from fakekernels.compat import (
    ConstantSource,
    DimDynamic,
    as_if_exporting,
    enable_python_dispatcher,
    guard,
    set_conj,
    set_neg,
    wrap_meta,
)
from fakekernels.dispatch.standing import directly


def _larger(size: Any, least: int) -> Any:
    return size if type(size) is not int and size.node.expr.is_positive else torch.sym_max(size, least)


class Trace:
    def __init__(self, template: Template) -> None:
        self.template = template
        self.refusal: Outcome | None = None
        mode: Any = new_mode()
        self._mode = mode
        symbols = [self._symbol(at, example) for at, example in enumerate(template.examples)]
        self._symbols = [each.node.expr for each in symbols]
        call = template.at(symbols, _larger)
        with mode.shape_env.suppress_guards():
            self._inputs = [self._fake(meta) for meta in call.tensors]
        args, kwargs = call.bind(self._inputs)
        exporting = as_if_exporting() if template.sizing is Sizing.EXPORTED else contextlib.nullcontext()
        try:
            with exporting, mode, enable_python_dispatcher():
                self._result = directly(call.overload, *args, **kwargs)
        except Exception as error:
            self.refusal = Outcome.of_error(error)

    def _symbol(self, at: int, example: int) -> Any:
        shape_env = self._mode.shape_env
        if self.template.sizing.is_unbacked:
            with shape_env.ignore_fresh_unbacked_symbols():
                size = shape_env.create_unbacked_symint()
            guard(size >= 0)
            return size
        symbol = shape_env.create_symbol(example, ConstantSource(f"s{at}"), DimDynamic.DYNAMIC)
        return shape_env.create_symintnode(symbol, hint=example)

    def _fake(self, meta: TensorMeta) -> torch.Tensor:
        tensor = torch.empty_strided(meta.sizes, meta.strides, dtype=meta.dtype, device="meta")
        set_conj(tensor, meta.conj)
        set_neg(tensor, meta.neg)
        return wrap_meta(self._mode, tensor, torch.device(meta.device))

    def obstacle(self, values: Sequence[int]) -> str | None:
        """The guard, run-time assertion or range that keeps these values out, or the refusal to trace at all."""
        if self.refusal is not None:
            return str(self.refusal)
        shape_env = self._mode.shape_env
        known = self._known(values)
        asserts = [each for group in shape_env.deferred_runtime_asserts.values() for each in group]
        for condition in (each.expr for each in (*shape_env.guards, *asserts)):
            try:
                if condition.xreplace(known) is not sympy.false:
                    continue
            except (ZeroDivisionError, AssertionError):  # Torch's remainder takes no negative numbers.
                pass
            return f"guard {condition}"
        ranges = ((symbol, shape_env.var_to_range[symbol]) for symbol in self._symbols)
        return next((f"{symbol} in {bounds}" for symbol, bounds in ranges if known[symbol] not in bounds), None)

    def _known(self, values: Sequence[int]) -> dict[Any, Any]:
        return dict(zip(self._symbols, map(sympy.Integer, values), strict=True))

    def outcome_at(self, values: Sequence[int], real: Outcome) -> Outcome:
        """For values that the trace lets through. Sizes that depend on data take their values from `real`."""
        sizes = SizeReader(self._mode, self._known(values))
        sizes.learn(list(leaves(self._result)), real)
        return Describer(sizes.concrete).outcome([], self._result)
