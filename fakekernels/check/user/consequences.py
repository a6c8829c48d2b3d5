"""What a fault does to a program under torch.compile. Where that depends on the program, it says "may"."""

from __future__ import annotations

import re

from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Kind
from fakekernels.compat import custom_op_definition
from fakekernels.schemas import has_backend_kernel, is_custom

CRASH = "a crash in compiled code"
LAYOUT_CHANGE = "a visible layout change"
NEITHER = "neither a crash nor a visible change"
WRONG_VALUES = "wrong values in compiled code"
MAY_GO_WRONG = "compiled code may crash or give wrong values"
UNTRACEABLE = "the call cannot be traced: torch.compile breaks the graph or fails, and torch.export fails"

_OF_ANY_OPERATOR = {
    Kind.UNIT_STRIDE: NEITHER,
    Kind.TOO_LENIENT: NEITHER,
    Kind.ERROR_TYPE: NEITHER,
    Kind.MISSING: UNTRACEABLE,
    Kind.TOO_STRICT: UNTRACEABLE,
    Kind.COMPILE_ERROR: CRASH,
    Kind.CRASH: "a crash or a hang while tracing",
    Kind.KERNEL_CRASH: "a crash or a hang in eager too",
    Kind.SPECIALISED: "a recompile for each size, and no export with a dynamic one",
    Kind.AUTOGRAD: "compiled code may give other gradients than eager, or none",
    Kind.NUMBER: "a trace holds the wrong number",
}
_EMPTY = re.compile(r"\w+\[(\d+, )*0\b")  # A tensor, as it is shown.
_LAYOUT_KINDS = (Kind.STRIDE, Kind.OFFSET, Kind.ALIASING, Kind.CONJ, Kind.NEG)


def consequence_of(finding: Finding) -> str:
    kind, op = finding.kind, finding.op
    if finding.compiled:
        return {Kind.STRIDE: LAYOUT_CHANGE, Kind.VALUES: WRONG_VALUES, Kind.COMPILE_ERROR: CRASH}.get(
            kind, "a result of other sizes, dtype or device in compiled code"
        )
    if kind is Kind.MISSING and is_custom(op) and is_defined(op) and custom_op_definition(finding.case.call.overload):
        return CRASH  # Dynamo does not break the graph at one that `custom_op` has defined.
    if kind is Kind.MISSING and not is_custom(op):
        return "tracing runs the real kernel on zeros, or breaks the graph"
    if kind in _OF_ANY_OPERATOR:
        return _OF_ANY_OPERATOR[kind]
    # Inductor writes its own code for most aten operators and composites, in whatever layout the fake gives.
    is_composite = is_custom(op) and is_defined(op) and not has_backend_kernel(finding.case.call.overload)
    if is_composite or (op.startswith("aten.") and op not in inductor_fallbacks()):
        return LAYOUT_CHANGE if kind in _LAYOUT_KINDS else MAY_GO_WRONG
    # It asserts the sizes and strides of a kernel's result, unless that is empty. It may not look at the rest.
    is_asserted = kind in (Kind.SIZE, Kind.STRIDE) and not _EMPTY.match(finding.real)
    return CRASH if is_asserted and finding.difference.where.startswith("output") else MAY_GO_WRONG
