"""Makes decompositions end in eager's layout and dtype, and refuse what eager refuses.

A decomposition is a chain of smaller operators, and its result has whatever strides that chain happens to give.
Where they are not the operator's own, a copy is appended, which Inductor fuses with the rest.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_map_only

from fakekernels.hooks.serve import Server, modelled_device
from fakekernels.hooks.stock import FAKE_KEY
from fakekernels.kernels.spec import Spec, spec_of
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import hints
from fakekernels.registry import has_rule

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def to_fake(
    decompose: Any, proxy_mode: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition that is being traced. `decompose` gives NotImplemented if there is none."""
    try:
        result = decompose(proxy_mode, op, args, kwargs)
    except (RuntimeError, ValueError) as error:
        proxy_mode.decomp_layers = 0
        if "cannot view" not in str(error).lower() or not _is_conformable(op, ops, args, kwargs):
            raise
        # It took its inputs for contiguous, which the operator does not.
        with _tracing(proxy_mode):
            copies = tree_map_only(Tensor, lambda x: _copied_in_order(x, list(range(x.ndim))), args)
        result = decompose(proxy_mode, op, copies, kwargs)
    if result is NotImplemented or not _is_conformable(op, ops, args, kwargs):
        return result
    try:
        with proxy_tensor.disable_proxy_modes_tracing():
            expected = op(*args, **kwargs)
    except Exception:
        if str(op) in ops:
            raise
        return result  # Stock has no fake for it.
    with _tracing(proxy_mode):
        return _conform(result, expected)


@contextmanager
def _tracing(proxy_mode: Any) -> Iterator[None]:
    """As a part of the decomposition."""
    with proxy_mode:
        proxy_mode.decomp_layers += 1
        try:
            yield
        finally:
            proxy_mode.decomp_layers -= 1


def to_rule(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition above autograd, where calling the operator would only lead back here."""
    if not _is_conformable(op, ops, args, kwargs):
        return decomposition(*args, **kwargs)
    with proxy_tensor.disable_proxy_modes_tracing():
        expected = Server(str(op)).apply(args, kwargs)
    return _conform(decomposition(*args, **kwargs), expected, exactly=proxy_tensor.get_proxy_mode() is None)


def to_upsampler(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For the `vec` overloads, which work out the sizes from scales and then stand for the default overload."""
    if kwargs or not _is_conformable(op, ops, args, kwargs):
        return decomposition(*args, **kwargs)
    x, *_, scales = args
    if not all(math.isfinite(scale) for scale in scales or () if type(scale) is float):
        raise RuntimeError(f"{op}: scale factors must be finite, got {scales}")
    result = decomposition(*args)
    with proxy_tensor.disable_proxy_modes_tracing():
        expected = Server(str(op.overloadpacket.default)).apply((x, result.shape[2:]), {})
    return _conform(result, expected, exactly=proxy_tensor.get_proxy_mode() is None)


def _is_conformable(op: Any, ops: Collection[str], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A functional aten call on fake CPU tensors, for which the fake is known to be right."""
    if not isinstance(op, OpOverload) or op.namespace != "aten" or (has_rule(str(op)) and str(op) not in ops):
        return False
    if op._schema.is_mutable or op.is_view or _DEPENDS_ON_DATA.intersection(op.tags):
        return False
    device = modelled_device((*args, *kwargs.values()))
    return device is not None and device.type == "cpu" and torch._C._get_dispatch_mode(FAKE_KEY) is not None


def _conform(result: Any, expected: Any, exactly: bool = False) -> Any:
    """Unless `exactly`, the strides of size-1 dims are put right only where they change the memory format."""
    if isinstance(result, Tensor) and isinstance(expected, (Tensor, Spec)):
        return _conform_tensor(result, spec_of(expected), exactly)
    if isinstance(result, (tuple, list)) and type(expected) in (tuple, list) and len(result) == len(expected):
        conformed = [_conform(*pair, exactly) for pair in zip(result, expected, strict=True)]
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
