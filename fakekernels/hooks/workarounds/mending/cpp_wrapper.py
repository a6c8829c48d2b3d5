"""Mends in C++ alone, so that what AOTInductor saves runs without the package."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from fakekernels import compat, mending
from fakekernels.hooks.workarounds.mending.results import Result

_HAS_HELPER = "fakekernels_has_helper"  # An attribute of a wrapper.


def mend(result: Result, wrapper: Any) -> None:
    call, buffer, _ = result
    # An in-place aten operator's result has no variable, and a tensor on the stack no handle.
    is_fresh = isinstance(call.op_overload, compat.OpOverload) and not compat.schema_of(call.op_overload).is_mutable
    if (
        not (is_fresh or result.is_custom)
        or compat.V.graph.is_const_graph
        or hasattr(wrapper, "allow_stack_allocation")
    ):
        return
    if not vars(wrapper).get(_HAS_HELPER):
        vars(wrapper)[_HAS_HELPER] = True
        wrapper.header.splice(Path(__file__).with_name("mend.h").read_text(encoding="utf-8"))
    sizes, strides = map(wrapper.codegen_shape_tuple, (buffer.get_size(), buffer.get_stride()))
    texts = ", ".join(map(json.dumps, (result.op, result.obstacle, mending.advice(result.op, names_program=False))))
    inputs = "".join(f", {each.get_name()}" for each in result.inputs)
    wrapper.writeline(f"fakekernels::mend({buffer.get_name()}, {sizes}, {strides}, {texts}{inputs});")
