"""What is worked out once for each overload, and the device of a call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import schema_of
from fakekernels.kernels import catalogue
from fakekernels.rules.dtypes import MODELLED
from fakekernels.schemas import find_overload, out_names

_FACTORY_DEVICE = torch.device("cpu")  # A call that names none. `torch.set_default_device` acts above the dispatcher.


class Plan:
    def __init__(self, name: str) -> None:
        self.name = name
        self.op = find_overload(name)
        self.rules = dict(catalogue.rules_of(name))  # Empty if the overload has a rule on other releases only.
        self.dtypes = {device: rule.dtypes or MODELLED for device, rule in self.rules.items()}
        self.breaks_graph = {device: rule.breaks_graph for device, rule in self.rules.items()}
        self.outs = out_names(self.op)
        self.is_mutable = schema_of(self.op).is_mutable
        self._inputs = [(each.name, _default(each)) for each in schema_of(self.op).arguments if not each.is_out]

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """All but the out= tensors, in schema order."""
        return [*args, *[kwargs.get(name, default) for name, default in self._inputs[len(args) :]]]


@functools.cache
def plan_of(name: str) -> Plan:
    """Forgotten whenever the rules are registered anew."""
    return Plan(name)


def _default(parameter: torch.Argument) -> Any:
    """Schemas hold dtypes and memory formats as plain numbers."""
    value, declared = parameter.default_value, str(parameter.real_type)
    if type(value) is int and "MemoryFormat" in declared:
        return torch.contiguous_format
    return torch.int64 if type(value) is int and "ScalarType" in declared else value


def device_and_dtypes(values: Sequence[Any]) -> tuple[torch.device, set[torch.dtype]] | None:
    """The one device of a call on plain dense tensors, and the dtypes that it holds or names. None for any other."""
    devices: list[torch.device] = []
    dtypes: set[torch.dtype] = set()
    if not _gather(values, devices, dtypes):
        return None
    if not devices:
        return _FACTORY_DEVICE, dtypes
    return (devices[0], dtypes) if devices.count(devices[0]) == len(devices) else None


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
