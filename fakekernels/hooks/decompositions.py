"""Makes decompositions end in eager's layout and dtype, and refuse what eager refuses.

A decomposition is a chain of smaller operators, and its result has whatever strides that chain happens to give.
Where they are not the operator's own, a copy is appended, which Inductor fuses with the rest.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from fakekernels.hooks.edits import replace_attribute, replace_item
from fakekernels.hooks.serve import Server, modelled_device
from fakekernels.hooks.stock import FAKE_KEY
from fakekernels.kernels.spec import Spec, spec_of
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import hints
from fakekernels.registry import RULES, Rule, dotted

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def conform_traced(rules: Mapping[str, Rule], undo: ExitStack) -> None:
    """The decompositions that make_fx is given, which is how Inductor and export apply theirs."""
    from torch.fx.experimental import proxy_tensor

    decompose = proxy_tensor.maybe_handle_decomp

    def maybe_handle_decomp(proxy_mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        is_outermost = not proxy_mode.decomp_layers and not proxy_mode.pre_dispatch
        result = decompose(proxy_mode, op, args, kwargs)
        if result is NotImplemented or not is_outermost or not _is_conformable(op, rules, args, kwargs):
            return result
        try:
            with proxy_tensor.disable_proxy_modes_tracing():
                expected = op(*args, **kwargs)
        except Exception:
            if str(op) in rules:
                raise
            return result  # Stock has no fake for it.
        with proxy_mode:
            proxy_mode.decomp_layers += 1
            try:
                return conform(result, expected)
            finally:
                proxy_mode.decomp_layers -= 1

    replace_attribute(proxy_tensor, "maybe_handle_decomp", maybe_handle_decomp, undo)


def conform_dispatched(rules: Mapping[str, Rule], undo: ExitStack) -> None:
    """The decompositions that the Python dispatcher runs in place of autograd, above the fake mode."""
    for op in list(decomposition_table):
        if not isinstance(op, OpOverload) or dotted(op._name) not in rules:
            continue
        for key in op.py_kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}:
            op._dispatch_cache.clear()
            undo.callback(op._dispatch_cache.clear)
            replace_item(op.py_kernels, key, functools.partial(_run_conformed, op, op.py_kernels[key], rules), undo)


def _run_conformed(op: OpOverload, decomposition: Any, rules: Mapping[str, Rule], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_conformable(op, rules, args, kwargs):
        return decomposition(*args, **kwargs)
    from torch.fx.experimental import proxy_tensor

    with proxy_tensor.disable_proxy_modes_tracing():
        expected = Server(rules[str(op)]).apply(args, kwargs)
    is_traced = proxy_tensor.get_proxy_mode() is not None
    return conform(decomposition(*args, **kwargs), expected, exactly=not is_traced)


def _is_conformable(op: Any, rules: Mapping[str, Rule], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A functional aten call on fake CPU tensors, for which the fake is known to be right."""
    if not isinstance(op, OpOverload) or op.namespace != "aten" or (str(op) in RULES and str(op) not in rules):
        return False
    if op._schema.is_mutable or op.is_view or _DEPENDS_ON_DATA.intersection(op.tags):
        return False
    device = modelled_device((*args, *kwargs.values()))
    return device is not None and device.type == "cpu" and torch._C._get_dispatch_mode(FAKE_KEY) is not None


def conform(result: Any, expected: Any, exactly: bool = False) -> Any:
    """Unless `exactly`, the strides of size-1 dims are put right only where they change the memory format."""
    if isinstance(result, Tensor) and isinstance(expected, (Tensor, Spec)):
        return _conform_tensor(result, spec_of(expected), exactly)
    if isinstance(result, (tuple, list)) and type(expected) in (tuple, list) and len(result) == len(expected):
        conformed = [conform(*pair, exactly) for pair in zip(result, expected, strict=True)]
        if any(map(operator.is_not, conformed, result)):
            return conformed if isinstance(result, list) else tuple(conformed)
    return result


def _conform_tensor(x: Tensor, expected: Spec, exactly: bool) -> Tensor:
    if x.layout != torch.strided or hints(x.shape) != hints(expected.sizes):
        return x
    if x.dtype != expected.dtype:
        x = torch.ops.aten._to_copy.default(x, dtype=expected.dtype)
    sizes, strides = hints(x.shape), hints(expected.strides)
    if hints(x.stride()) == strides or not dense.is_dense(sizes, strides):
        return x
    moves = any(size > 1 and one != other for size, one, other in zip(sizes, hints(x.stride()), strides, strict=True))
    flips = dense.suggested_format(sizes, hints(x.stride())) != dense.suggested_format(sizes, strides)
    if 0 not in sizes and (moves or flips):
        x = _copied_in_order(x, sorted(range(x.ndim), key=lambda dim: (-strides[dim], sizes[dim] == 1)))
    return x.as_strided(x.shape, expected.strides) if exactly and hints(x.stride()) != strides else x


def _copied_in_order(x: Tensor, order: list[int]) -> Tensor:
    aten = torch.ops.aten
    if order == sorted(order):
        return aten.clone.default(x, memory_format=torch.contiguous_format)
    copy = aten.clone.default(aten.permute.default(x, order), memory_format=torch.contiguous_format)
    return aten.permute.default(copy, [order.index(dim) for dim in range(x.ndim)])
