"""Serves a fake call from a rule, or hands it to stock torch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_leaves

from fakekernels.hooks.allocate import realise
from fakekernels.hooks.stock import FAKE_KEY, run_stock
from fakekernels.kernels.dtypes import MODELLED, DTypes
from fakekernels.kernels.spec import STOCK, AfterStock, WithEffects
from fakekernels.registry import Rule, all_rules
from fakekernels.schemas import find_overload, has_kernel, out_names

_CPU = torch.device("cpu")
_DECOMPOSING = ("torch.fx.experimental.proxy_tensor", "maybe_handle_decomp")
_REFUSALS = (RuntimeError, NotImplementedError, IndexError, ValueError, TypeError)


class Server:
    def __init__(self, op: str) -> None:
        # The index may list an overload that has a rule on other releases only.
        self.rule = all_rules().get(op) or Rule(op, lambda *args, **out: STOCK, frozenset(), op)
        self.op = find_overload(op)
        self._inputs = [(each.name, _default(each)) for each in self.op._schema.arguments if not each.is_out]
        self._outs = out_names(self.op)
        # Compiled code cannot give an out tensor a size that depends on data.
        resizes_by_data = self._outs and torch.Tag.dynamic_output_shape in find_overload(self.rule.base).tags
        self._compiles = self.rule.compiles and not resizes_by_data

    def serve(self, args: Sequence[Any], kwargs: dict[str, Any], mode: Any = None, stock: Any = run_stock) -> Any:
        mode = mode or torch._C._get_dispatch_mode(FAKE_KEY)
        device = modelled_device((*args, *kwargs.values()) if kwargs else args, self.rule.dtypes or MODELLED)
        if device is None or device.type not in self.rule.devices or _hides_unit_sizes(args):
            return stock(mode, self.op, args, kwargs)
        if not self._compiles and _is_being_compiled():
            if not has_kernel(self.op, "Meta"):
                raise UnsupportedOperatorException(self.op)
            return stock(mode, self.op, args, kwargs)
        result = self.apply(args, kwargs)
        if result is STOCK:
            return stock(mode, self.op, args, kwargs)
        if type(result) is AfterStock:
            inputs = {name: value for name, value in kwargs.items() if name not in self._outs}
            result = result.correct(stock(mode, find_overload(self.rule.base), args, inputs))
        if type(result) is WithEffects and result.breaks_graph and _is_being_compiled():
            raise UnsupportedOperatorException(self.op)
        return realise(mode, device, result)

    def apply(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        rest = [kwargs.get(name, default) for name, default in self._inputs[len(args) :]]
        try:
            if self._outs:
                return self.rule.function(*args, *rest, out=[kwargs[name] for name in self._outs])
            return self.rule.function(*args, *rest)
        except _REFUSALS as error:
            is_refusal = type(error) in _REFUSALS
            if type(error).__name__ == "GuardOnDataDependentSymNode" or (is_refusal and _is_compilers_call()):
                return STOCK
            if is_refusal:
                error.args = (f"{self.rule.op}: {error}",)
            raise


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
