"""The `kernel` decorator, which enters a rule and its derived forms in the registry."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from fakekernels import registry
from fakekernels.backends import CPU
from fakekernels.kernels.dtypes import DTypes
from fakekernels.kernels.forms import Function, Out, in_place_form, out_form
from fakekernels.registry import Rule, runs_a_kernel

Decorated = TypeVar("Decorated", bound=Function)


def _out_overload(packet: str, overload: str, policy: Out) -> str | None:
    is_main = overload == ("default" if runs_a_kernel(f"{packet}.default") else "Tensor")
    plain = ("out", "grad_input") if is_main else ()
    names = (policy.name,) if policy.name else (f"{overload}_out", *plain)
    return next(filter(runs_a_kernel, (f"{packet}.{name}" for name in names)), None)


# In-place forms that are not named after their functional ones.
_IN_PLACE_NAMES = {
    "aten.pow.Scalar": "",
    "aten.pow.Tensor_Scalar": "aten.pow_.Scalar",
    "aten.pow.Tensor_Tensor": "aten.pow_.Tensor",
    "aten.floor_divide.default": "aten.floor_divide_.Tensor",
    "aten.ldexp.Tensor": "aten.ldexp_.default",
    "aten.normal_functional.default": "aten.normal_.default",
    **{
        f"aten.__{side}shift__.{kind}": f"aten.__i{side}shift__.{kind}"
        for side in "lr"
        for kind in ("Tensor", "Scalar")
    },
}


def kernel(
    *ops: str,
    devices: frozenset[str] = CPU,
    out: Out | None = Out(),
    in_place: bool = True,
    functional: bool = True,
    cacheable: bool = True,
    compiles: bool = True,
    dtypes: DTypes | None = None,
) -> Callable[[Decorated], Decorated]:
    """Make a function the rule of these overloads, named as in "sort.stable", "relu" or "mkldnn::_linear".

    Their out= and in-place forms follow from it, unless switched off. An overload that this torch lacks is left out.
    """

    def register(function: Decorated) -> Decorated:
        for name in ops:
            op = registry.dotted(name if "::" in name else f"aten::{name}")
            packet, _, overload = op.rpartition(".")
            if functional and runs_a_kernel(op):
                registry.add(Rule(op, function, devices, op, cacheable, compiles, dtypes))
            if out and (form := _out_overload(packet, overload, out)):
                registry.add(
                    Rule(form, out_form(form, out.rule or function, out), devices, op, cacheable, compiles, dtypes)
                )
            if in_place and runs_a_kernel(mutating := _IN_PLACE_NAMES.get(op, f"{packet}_.{overload}")):
                registry.add(
                    Rule(mutating, in_place_form(function, out or Out()), devices, op, cacheable, compiles, dtypes)
                )
        return function

    return register
