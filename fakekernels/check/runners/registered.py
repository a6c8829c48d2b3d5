"""Which fake kernel a custom operator has."""

from __future__ import annotations

from typing import Any

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.schemas import has_kernel

_FOR_ALL_DEVICES = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")


def registered_fake(op: OpOverload) -> tuple[Any, ...]:
    """Objects, one of which is another once the operator or its fake has been replaced."""
    definition = compat.custom_op_definition(op)
    kernel = compat.find_registered(op.name()).fake_impl.kernel
    return op, kernel and kernel.func, compat.fake_of_definition(definition)


def is_its_own_fake(op: OpOverload) -> bool:
    """Whether a fake call would run the real kernel."""
    if definition := compat.custom_op_definition(op):
        fake = compat.fake_of_definition(definition)
        return fake is not None and fake is compat.function_of_definition(definition)
    return not has_kernel(op, "Meta") and any(has_kernel(op, key) for key in _FOR_ALL_DEVICES)
