"""The decorator that enters a rule and its derived forms in the registry."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from fakekernels.rules import registry
from fakekernels.rules.dtypes import DTypes
from fakekernels.rules.forms import Function, Out, in_place_form, out_form
from fakekernels.rules.registry import Rule
from fakekernels.schemas import dotted, runs_a_kernel
from fakekernels.target import CPU, Devices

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


class Family(NamedTuple):
    """The decorator of a module's rules: `kernel = Family(__name__, "Loss.cpp")`."""

    module: str
    source: str  # The files of PyTorch's that hold their real kernels.
    devices: Devices = CPU

    def __call__(
        self,
        *ops: str,
        devices: Devices | None = None,
        source: str | None = None,
        out: Out | None = Out(),
        in_place: bool = True,
        functional: bool = True,
        cacheable: bool = True,
        not_compiled: str = "",
        dtypes: DTypes | None = None,
        reads_cpu_tensors: bool = False,
        takes_sparse: bool = False,
        spans_devices: bool = False,
    ) -> Callable[[Decorated], Decorated]:
        """Make a function the rule of these overloads, named as in "sort.stable", "relu" or "mkldnn::_linear".

        Their out= and in-place forms follow from it, unless switched off. One that this torch lacks is left out.
        """

        def register(function: Decorated) -> Decorated:
            facts = self.module, source or self.source, cacheable, not_compiled, dtypes
            takes = reads_cpu_tensors, takes_sparse, spans_devices
            for name in ops:
                op = dotted(name if "::" in name else f"aten::{name}")
                for form, rule in _forms(op, function, out, in_place):
                    for device in (devices or self.devices) if functional or form != op else ():
                        registry.add(Rule(form, device, rule, op, *facts, *takes))
            return function

        return register


def _forms(op: str, function: Function, out: Out | None, in_place: bool) -> Iterator[tuple[str, Function]]:
    packet, _, overload = op.rpartition(".")
    if runs_a_kernel(op):
        yield op, function
    if out and (form := _out_overload(packet, overload, out)):
        yield form, out_form(form, out.rule or function, out)
    if in_place and runs_a_kernel(mutating := _IN_PLACE_NAMES.get(op, f"{packet}_.{overload}")):
        yield mutating, in_place_form(function, out or Out())
