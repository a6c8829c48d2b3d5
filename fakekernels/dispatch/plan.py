"""What is worked out once for each overload, and the device of a call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import schema_of, tree_leaves
from fakekernels.kernels import catalogue
from fakekernels.rules.dtypes import MODELLED
from fakekernels.schemas import find_overload, out_names

_FACTORY_DEVICE = torch.device("cpu")  # A call that names none. `torch.set_default_device` acts above the dispatcher.
# Stock's fakes of these know that their kernels take no CPU scalar beside the tensors of another device.
_REFUSING_CPU_SCALARS = tuple(
    f"aten.{name}" for name in ("index_add", "index_reduce", "multi_margin_loss", "nextafter", "nll_loss")
)


class Plan:
    def __init__(self, name: str) -> None:
        self.name = name
        self.op = find_overload(name)
        self.rules = dict(catalogue.rules_of(name))  # Empty if the overload has a rule on other releases only.
        self.dtypes = {device: rule.dtypes or MODELLED for device, rule in self.rules.items()}
        self.why_not_compiled = {device: rule.why_not_compiled for device, rule in self.rules.items()}
        self.takes_sparse = any(rule.takes_sparse for rule in self.rules.values())
        self.outs = out_names(self.op)
        self.takes_output_size = any(each.name == "output_size" for each in schema_of(self.op).arguments)
        self.is_mutable = schema_of(self.op).is_mutable
        self.fills_out = bool(self.outs) and _is_factory(self.op)
        self._inputs = [(each.name, default_of(each)) for each in schema_of(self.op).arguments if not each.is_out]

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """All but the out= tensors, in schema order."""
        return [*args, *[kwargs.get(name, default) for name, default in self._inputs[len(args) :]]]


@functools.cache
def plan_of(name: str) -> Plan:
    """Forgotten whenever the rules are registered anew."""
    return Plan(name)


def _is_factory(op: Any) -> bool:
    """Its out= form takes the device from the out tensor, wherever the model lies."""
    functional = getattr(op.overloadpacket, "default", op)
    return any(each.name == "pin_memory" for each in schema_of(functional).arguments)


def default_of(parameter: torch.Argument) -> Any:
    """Schemas hold dtypes and memory formats as plain numbers."""
    value, declared = parameter.default_value, str(parameter.real_type)
    if type(value) is int and "MemoryFormat" in declared:
        return torch.contiguous_format
    return torch.int64 if type(value) is int and "ScalarType" in declared else value


def device_and_dtypes(plan: Plan, values: Sequence[Any]) -> tuple[torch.device, set[torch.dtype]] | None:
    """The device of a call on plain dense tensors, and the dtypes that it holds or names. None for any other."""
    devices: list[torch.device] = []
    dtypes: set[torch.dtype] = set()
    if plan.takes_sparse:
        return None if values[0].is_nested else (values[0].device, set())
    if not _gather(values, devices, dtypes):
        return None
    if not devices:
        return _FACTORY_DEVICE, dtypes
    device = devices[0] if devices.count(devices[0]) == len(devices) else _among_devices(plan, values)
    return None if device is None else (device, dtypes)


def _among_devices(plan: Plan, values: Sequence[Any]) -> torch.device | None:
    """That which the call names; or its only other than the CPU, if it reads there scalars or what its rule expects."""
    leaves = tree_leaves(values)
    tensors = [each for each in leaves if isinstance(each, Tensor)]
    named = [tensors[-1].device] if plan.fills_out else [each for each in leaves if type(each) is torch.device]
    if named:  # A copy, or a factory that takes a model.
        return named[0] if all(each.device.type in plan.rules for each in tensors) else None
    others = {each.device for each in tensors if each.device.type != "cpu"}
    if others and all((rule := plan.rules.get(each.type)) and rule.spans_devices for each in others):
        return next(each.device for each in tensors if each.device in others)
    if len(others) != 1:
        return None
    (device,) = others
    rule = plan.rules.get(device.type)
    if rule is None or not (rule.reads_cpu_tensors or all(x.device == device or not x.ndim for x in tensors)):
        return None
    if plan.name.startswith(_REFUSING_CPU_SCALARS):
        return None
    # Most kernels put their results beside their first argument.
    is_symmetric = torch.Tag.pointwise in plan.op.tags and (plan.outs or not plan.is_mutable)
    placed = [*([] if is_symmetric else tensors[:1]), *tensors[len(tensors) - len(plan.outs) :]]
    return device if all(each.device == device for each in placed) else None


def _gather(values: Sequence[Any], devices: list[torch.device], dtypes: set[torch.dtype]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if value.layout is not torch.strided or value.is_nested:
                return False
            devices.append(value.device)
            dtypes.add(value.dtype)
        elif isinstance(value, (list, tuple)):
            if value and (value[0] is None or isinstance(value[0], Tensor)) and not _gather(value, devices, dtypes):
                return False
        elif (kind := type(value)) is torch.device:
            devices.append(value)
        elif kind is torch.dtype:
            dtypes.add(value)
        elif kind is torch.layout and value is not torch.strided:
            return False
    return True
