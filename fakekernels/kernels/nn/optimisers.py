"""The fused optimiser steps. Their functional forms return copies of the lists that the others update."""

from __future__ import annotations

from typing import Any

from fakekernels.rules.define import kernel
from fakekernels.rules.results import Spec, like
from fakekernels.schemas import find_overload

_TRACED_BY_STOCK = ("_fused_adam", "_fused_adamw")


def _register(name: str, overload: str) -> None:
    @kernel(f"{name}.{overload}", in_place=False)
    def step(*args: Any) -> tuple[list[Spec], ...]:
        count = len(find_overload(f"aten.{name}.{overload}")._schema.returns)
        return tuple([like(each) for each in tensors] for tensors in args[:count])

    @kernel(f"{name}_.{overload}", compiles=name in _TRACED_BY_STOCK and overload == "default")
    def step_in_place(*args: Any) -> None:
        return None


for _name in ("_fused_adam", "_fused_adamw", "_fused_adagrad", "_fused_sgd"):
    _register(_name, "default")
    _register(_name, "tensor_lr")
