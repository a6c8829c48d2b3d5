"""The names and schemas of overloads. We spell one as torch prints it: `aten.add.Tensor`."""

from __future__ import annotations

import functools
import importlib
from fnmatch import fnmatchcase
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import OpOverload, schema_of

# A factory's out= form takes these from the out tensor.
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
_DEVICE_KEYS = ("CPU", "CUDA")
_BUILT_IN = frozenset(
    {"aten", "prim", "prims", "mkl", "mkldnn", "onednn", "quantized", "_quantized", "sparse", "profiler", "inductor"}
    | {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "_dtensor", "fsdp", "symm_mem"}
)


def dotted(qualified_name: str) -> str:
    """`aten::add.Tensor` as `aten.add.Tensor`, and `aten::relu` as `aten.relu.default`."""
    return qualified_name.replace("::", ".") + ("" if "." in qualified_name else ".default")


def qualified(op: str) -> str:
    return op.replace(".", "::", 1).removesuffix(".default")


def namespace_of(op: str) -> str:
    return op.partition(".")[0]


def is_custom(op: str) -> bool:
    """Whether the overload is a library's, and not one that torch's own modules call."""
    return op.count(".") == 2 and namespace_of(op) not in _BUILT_IN and "(" not in op


def matches_overload(op: str, glob: str) -> bool:
    """`aten.add.Tensor` is matched with or without its namespace and its overload name."""
    packet = op.rpartition(".")[0]
    return any(fnmatchcase(name, glob) or fnmatchcase(name.partition(".")[2], glob) for name in (op, packet))


def glob_of(operator: Any) -> str:
    """For a name in any spelling, an operator, or the object that `torch.library.custom_op` returns."""
    return str(compat.overload_of_definition(operator)).removeprefix("torch.ops.").replace("::", ".")


@functools.cache
def _existing() -> frozenset[str]:
    """Names alone: making an OpOverload for each would cost more than the rest of the import."""
    return frozenset(compat.all_operator_names())


@functools.cache
def composites() -> frozenset[str]:
    """The qualified names of the overloads that are written in terms of others."""
    return frozenset(compat.registrations_for_key("CompositeImplicitAutograd"))


def runs_a_kernel(op: str) -> bool:
    """False if this torch lacks the overload, or breaks it up before a fake kernel could be asked."""
    name = qualified(op)
    if namespace_of(op) in compat.DEFINING_MODULES:  # It may be defined later. Its rules must ask for no other forms.
        return True
    return name in _existing() and (
        name not in composites() or any(compat.has_kernel_for_key(name, key) for key in _DEVICE_KEYS)
    )


@functools.cache
def find_overload(name: str) -> OpOverload:
    """The overload called `namespace.operator.overload`; raises AttributeError if there is none."""
    namespace, operator, overload = name.split(".")
    if namespace in compat.DEFINING_MODULES:
        importlib.import_module(compat.DEFINING_MODULES[namespace])
    found = getattr(getattr(getattr(torch.ops, namespace), operator), overload)
    if not isinstance(found, OpOverload):
        raise AttributeError(f"{name} is not an operator")
    return found


@functools.cache
def out_names(op: OpOverload) -> tuple[str, ...]:
    return tuple(parameter.name for parameter in schema_of(op).arguments if parameter.is_out)


def declared_type(parameter: Any) -> str:
    """As the schema spells it, such as "SymInt[]" or "ScalarType?"."""
    return str(parameter.real_type.str())


def has_kernel(op: OpOverload, key: str) -> bool:
    return compat.has_kernel_for_key(op.name(), key)


def is_dispatched(op: OpOverload) -> bool:
    """False for TorchScript's builtins, which share the aten namespace."""
    return compat.has_any_kernel(op.name())


def is_composite(op: OpOverload) -> bool:
    """Whether autograd breaks the operator up before any fake kernel could see it."""
    return has_kernel(op, "CompositeImplicitAutograd") and not any(has_kernel(op, key) for key in _DEVICE_KEYS)


def has_backend_kernel(op: OpOverload) -> bool:
    """One below autograd, where dispatch modes see the call."""
    return any(has_kernel(op, key) for key in (*_DEVICE_KEYS, "CompositeExplicitAutograd"))


def has_autograd_kernel(op: OpOverload) -> bool:
    return any(has_kernel(op, key) for key in ("Autograd", "AutogradCPU", "AutogradCUDA", "CompositeImplicitAutograd"))


def _signature(op: OpOverload) -> list[str]:
    parameters = [parameter for parameter in schema_of(op).arguments if not parameter.is_out]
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
