"""Puts Inductor's own assertions into a `try`, which costs nothing until one fails."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fakekernels import compat
from fakekernels.hooks.workarounds.mending.results import Result
from fakekernels.hooks.workarounds.mending.returned import is_returned

_CHECKED = "fakekernels_checked"  # An attribute of a wrapper: names of buffers.


class _Try(compat.WrapperLine):  # type: ignore[name-defined,misc]
    def __init__(self, assertions: Sequence[Any], remedy: str) -> None:
        self.assertions, self.remedy = assertions, remedy

    def codegen(self, code: Any) -> None:
        code.writeline("try:")
        with code.indent():
            for line in self.assertions:
                line.codegen(code) if isinstance(line, compat.WrapperLine) else code.writeline(line)
        code.writeline("except (AssertionError, RuntimeError) as misfit:")
        with code.indent():
            code.writelines(["from fakekernels.mending import mend", self.remedy])


def check(result: Result, wrapper: Any, assert_sizes: Callable[[Any, Any], None]) -> None:
    call, buffer, path = result
    # Without the assertion a wrong stride is a wrong value, and beside a custom operator it takes no time.
    is_asked = compat.inductor_settings.size_asserts
    if not (is_asked or result.is_custom):
        return
    source = call.get_name() + "".join(f"[{key!r}]" for key in path)
    renamed, start = copy.copy(buffer), len(wrapper.lines)
    vars(renamed)["name"] = source
    with compat.inductor_settings.patch(size_asserts=True):
        assert_sizes(renamed, wrapper)
    if len(wrapper.lines) == start:
        return
    if buffer is not call:
        vars(wrapper).setdefault(_CHECKED, set()).add(buffer.name)
    if (buffer is not call or result.is_custom) and buffer.name not in compat.V.graph.unaligned_buffers:
        renamed.codegen_alignment_asserts(wrapper)
    assertions = [*wrapper.lines[start:], *_further_assertions(result, source)]
    sizes, strides = map(wrapper.codegen_shape_tuple, (buffer.get_size(), buffer.get_stride()))
    inputs = ", ".join(each.codegen_reference() for each in result.inputs)
    facts = f"{path}, ({sizes}, {strides}, {buffer.get_dtype()}), {result.op!r}, [{inputs}]"
    error = f"{'misfit' if is_asked else None}, {result.obstacle!r}, {is_returned(result)}"
    remedy = f"{call.get_name()} = mend({call.get_name()}, {facts}, {error})"
    wrapper.lines[start:] = [_Try(assertions, remedy)]


def _further_assertions(result: Result, source: str) -> Iterator[str]:
    """Generated code would misread such a result, or fail on it."""
    dtype = result.buffer.get_dtype()
    if result.is_only_passed_on:
        return
    if result.is_custom and not hasattr(result.buffer, "should_assert_dtype"):
        yield f"if getattr({source}, 'dtype', {dtype}) is not {dtype}: raise AssertionError"
    if dtype.is_complex and result.is_surely_unconjugated:
        yield f"if getattr({source}, 'is_conj', bool)(): raise AssertionError"


@contextlib.contextmanager
def unless_checked(node: Any, wrapper: Any) -> Iterator[None]:
    """Only for this wrapper, since another may be generated from the same nodes."""
    if getattr(node, "name", None) not in vars(wrapper).get(_CHECKED, ()):
        yield
        return
    node.skip_size_stride_alignment_checks = True
    try:
        yield
    finally:
        node.skip_size_stride_alignment_checks = False
