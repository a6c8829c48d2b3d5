"""Questions about operator schemas."""

from __future__ import annotations

import functools

import torch
from torch._ops import OpOverload

# A factory's out= form takes these from the out tensor.
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


@functools.cache
def find_overload(name: str) -> OpOverload:
    """The overload called `namespace.operator.overload`; raises AttributeError if there is none."""
    namespace, operator, overload = name.split(".")
    found = getattr(getattr(getattr(torch.ops, namespace), operator), overload)
    if not isinstance(found, OpOverload):
        raise AttributeError(f"{name} is not an operator")
    return found


@functools.cache
def out_names(op: OpOverload) -> tuple[str, ...]:
    return tuple(parameter.name for parameter in op._schema.arguments if parameter.is_out)


def has_kernel(op: OpOverload, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_dispatched(op: OpOverload) -> bool:
    """False for TorchScript's builtins, which share the aten namespace."""
    return torch._C._dispatch_has_kernel(op.name())


def is_composite(op: OpOverload) -> bool:
    """Whether autograd breaks the operator up before any fake kernel could see it."""
    return has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CPU")


def _signature(op: OpOverload) -> list[str]:
    parameters = [parameter for parameter in op._schema.arguments if not parameter.is_out]
    is_factory = any(parameter.name == "pin_memory" for parameter in parameters)
    return [
        f"{parameter.name if parameter.kwarg_only else ''}:{parameter.type}"
        for parameter in parameters
        if not (is_factory and parameter.name in _TENSOR_OPTIONS)
    ]


def overloads_like(op: OpOverload, name: str) -> list[OpOverload]:
    """The other overloads of the operator `name` that take the same inputs as `op`."""
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    if packet is None:
        return []
    candidates = (getattr(packet, overload) for overload in packet.overloads())
    return [
        other
        for other in candidates
        if other is not op and is_dispatched(other) and _signature(other) == _signature(op)
    ]


@functools.cache
def is_generated(name: str) -> bool:
    return torch.Tag.generated in find_overload(name).tags
