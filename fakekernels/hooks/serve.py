"""Serves a fake call from a rule, or hands it to stock torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_leaves, tree_map_only

from fakekernels import target
from fakekernels.hooks.allocate import realise
from fakekernels.hooks.dispatch_cache import keep_out_of_cache, stock_answers_uncached
from fakekernels.hooks.guards import OURS, may_guard, settle
from fakekernels.hooks.stock import FAKE_KEY, run_stock
from fakekernels.kernels.catalogue import rules_of
from fakekernels.layouts.premises import Premises, Undecided, is_known
from fakekernels.layouts.symbolic import any_unbacked, is_unbacked
from fakekernels.rules.dtypes import MODELLED, DTypes
from fakekernels.rules.registry import Rule
from fakekernels.rules.results import STOCK, AfterStock, AsStock, Defer, Resized, Through, WithEffects
from fakekernels.schemas import find_overload, has_kernel, out_names

_CPU = torch.device("cpu")
_DECOMPOSING = ("torch.fx.experimental.proxy_tensor", "maybe_handle_decomp")
_REFUSALS = (RuntimeError, NotImplementedError, IndexError, ValueError, TypeError)
_SIGNATURE = "refused by fakekernels"


class Server:
    def __init__(self, op: str) -> None:
        # The index may list an overload that has a rule on other releases only.
        self.rule = rules_of(op).get("cpu") or Rule(op, "", lambda *args, **out: STOCK, op)
        self.op = find_overload(op)
        self._inputs = [(each.name, _default(each)) for each in self.op._schema.arguments if not each.is_out]
        self._outs = out_names(self.op)
        self._is_mutable = self.op._schema.is_mutable
        self.compiles = not self.rule.breaks_graph

    def serve(self, args: Sequence[Any], kwargs: dict[str, Any], mode: Any = None, stock: Any = run_stock) -> Any:
        mode = mode or torch._C._get_dispatch_mode(FAKE_KEY)
        values = (*args, *kwargs.values()) if kwargs else args
        device = self.device_of(values)
        if device is None:
            return stock(mode, self.op, args, kwargs)
        if not self.compiles:
            keep_out_of_cache()
            if _is_being_compiled():
                if not has_kernel(self.op, "Meta"):
                    raise UnsupportedOperatorException(self.op)
                return stock(mode, self.op, args, kwargs)
        premises = Premises(may_guard)
        result = self.apply(args, kwargs, premises)
        if type(result) in (AfterStock, AsStock):
            inputs = {name: value for name, value in kwargs.items() if name not in self._outs}
            functional = stock(mode, find_overload(self.rule.base), args, inputs)
            if type(result) is AsStock:
                return functional
            if self.rule.base == self.rule.op:
                premises.checks.clear()  # Stock has had its say.
            result = self._attempt(values, premises, result.correct, functional)
        if type(result) is Defer:
            return stock(mode, self.op, args, kwargs)
        ask = functools.partial(self._ask_stock, stock, mode, args, kwargs)
        if (theirs := settle(self.rule.op, mode.shape_env, values, premises, result, ask)) is not OURS:
            return stock(mode, self.op, args, kwargs) if self._is_mutable else theirs
        if type(result) is WithEffects and result.breaks_graph and _is_being_compiled():
            raise UnsupportedOperatorException(self.op)
        if not self.rule.cacheable or type(result) in (Resized, WithEffects):
            keep_out_of_cache()
        return realise(mode, device, result)

    def _ask_stock(self, stock: Any, mode: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """With no rule in the calls that it makes, and on aliases where it might resize an argument."""
        with stock_answers_uncached(mode):
            if self._is_mutable:
                with mode:
                    args, kwargs = tree_map_only(Tensor, torch.ops.aten.detach.default, (args, kwargs))
            return stock(mode, self.op, args, kwargs)

    def device_of(self, values: Sequence[Any]) -> torch.device | None:
        """None if the rule does not model a call with these arguments."""
        device = modelled_device(values, self.rule.dtypes or MODELLED)
        return (
            None if device is None or device.type not in rules_of(self.rule.op) or _hides_unit_sizes(values) else device
        )

    def apply(self, args: Sequence[Any], kwargs: dict[str, Any], premises: Premises) -> Any:
        inputs = [*args, *(kwargs.get(name, default) for name, default in self._inputs[len(args) :])]
        inputs.insert(0, target.current(self.device_of((*args, *kwargs.values())).type))
        if self._outs:
            function = functools.partial(self.rule.function, out=[kwargs[name] for name in self._outs])
            return self._attempt((inputs, kwargs), premises, function, *inputs)
        return self._attempt(inputs, premises, self.rule.function, *inputs)

    def _attempt(self, arguments: Any, premises: Premises, function: Callable[..., Any], *inputs: Any) -> Any:
        """STOCK if the rule cannot decide, or if its refusal does not bind this caller."""
        try:
            with premises:
                result = function(*inputs)
                return result.then(find_overload(result.op)(*result.args)) if type(result) is Through else result
        except Undecided:
            return STOCK
        except _REFUSALS as error:
            if type(error).__name__ == "GuardOnDataDependentSymNode":
                return STOCK
            if type(error) not in _REFUSALS:
                raise
            if _has_unbacked(arguments):  # It may have taken a size for larger than data will make it.
                return STOCK
            failed = getattr(error, "failed_condition", False)
            # An exported program may run on another device, and at other sizes than its example's.
            may_run_elsewhere = hasattr(error, "is_limit_of_device") or not is_known(torch.sym_not(failed))
            if _is_compilers_call() or (may_run_elsewhere and torch.compiler.is_exporting()):
                keep_out_of_cache()
                return STOCK
            torch._check(torch.sym_not(failed))  # The caller may catch the refusal, and trace on.
            sign_refusal(error, self.rule.op)
            raise


def sign_refusal(error: Exception, op: str) -> Exception:
    if _SIGNATURE not in str(error):  # A rule may call another operator, whose rule has signed.
        error.args = (f"{op}: {error} ({_SIGNATURE}; FAKEKERNELS_SKIP={op} leaves this operator to torch)",)
    return error


def _has_unbacked(arguments: Any) -> bool:
    return any(
        any_unbacked(*leaf.shape, *leaf.stride(), leaf.storage_offset())
        if isinstance(leaf, Tensor)
        else is_unbacked(leaf)
        for leaf in tree_leaves(arguments)
    )


def _is_being_compiled() -> bool:
    return torch._guards.CompileContext.try_get() is not None


def _hides_unit_sizes(args: Sequence[Any]) -> bool:
    """In this mode, which ONNX export uses, a size whose example is 0 or 1 must be reasoned about as any other."""
    if not shape_config.backed_size_oblivious:
        return False
    leaves = tree_leaves(args)
    sizes = [size for leaf in leaves for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf])]
    return any(isinstance(size, torch.SymInt) and size.node.hint in (0, 1) for size in sizes)


def _is_compilers_call() -> bool:
    """Whether a decomposition or one of Inductor's passes made the call, rather than the user's program.

    They may use an operator in ways that its CPU kernel refuses, because generated code will run in its place.
    """
    frame: Any = sys._getframe()
    while frame is not None:
        place = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if place == ("torch._dynamo.utils", "run_node"):
            return False
        if place == _DECOMPOSING or place[0].startswith("torch._inductor."):
            return True
        frame = frame.f_back
    return False


def _default(parameter: torch.Argument) -> Any:
    """Schemas hold dtypes and memory formats as plain numbers."""
    value, declared = parameter.default_value, str(parameter.real_type)
    if type(value) is int and "MemoryFormat" in declared:
        return torch.contiguous_format
    return torch.int64 if type(value) is int and "ScalarType" in declared else value


def modelled_device(
    values: Sequence[Any], dtypes: DTypes = MODELLED, found: torch.device | None = None, top: bool = True
) -> Any:
    """The one device of a call on plain dense tensors, or None for any other call."""
    for value in values:
        if isinstance(value, Tensor):
            if value.layout is not torch.strided or value.dtype not in dtypes or value.is_nested:
                return None
            device = value.device
        elif isinstance(value, (list, tuple)):
            if not value or not (value[0] is None or isinstance(value[0], Tensor)):
                continue
            device = modelled_device(value, dtypes, found, top=False)
            if device is False:
                continue
        elif isinstance(value, torch.device):
            device = value
        elif isinstance(value, (torch.dtype, torch.layout)) and value not in dtypes and value is not torch.strided:
            return None
        else:
            continue
        if device is None or (found is not None and device != found):
            return None
        found = device
    return found or (_CPU if top else False)
