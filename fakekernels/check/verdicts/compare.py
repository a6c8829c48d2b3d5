"""What differs between a real outcome and a fake one, before any exemption."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fakekernels.check.model.calls import Call, Outcome, Raised, TensorMeta, show
from fakekernels.check.model.verdict import Difference, Kind

_NO_FAKE = ("UnsupportedOperatorException", "UnsupportedFakeTensorException")
NEEDS_DATA = ("DataDependentOutputException", "DynamicOutputShapeException", "GuardOnDataDependentSymNode")
# What compiled code relies on. Strides that address nothing may stay those of the example.
_RELIED_ON = (Kind.SIZE, Kind.STRIDE, Kind.DTYPE, Kind.OFFSET)


def differences(call: Call, real: Outcome, fake: Outcome) -> list[Difference]:
    if real.error or fake.error:
        kind = _error_kind(real.error, fake.error)
        return [Difference(kind, "call", str(real), str(fake))] if kind else []
    if len(real.outputs) != len(fake.outputs):
        return [Difference(Kind.SIZE, "number of outputs", str(real), str(fake))]
    found = [
        Difference(kind, f"output {index}", *(_describe(kind, call, side) for side in pair))
        for index, pair in enumerate(zip(real.outputs, fake.outputs, strict=True))
        for kind in output_kinds(*pair)
    ]
    found += [
        Difference(Kind.MUTATION, f"tensor argument {index} afterwards", str(after), str(fake_after))
        for index, (after, fake_after) in enumerate(zip(real.inputs_after, fake.inputs_after, strict=True))
        # An argument that is also returned has been compared as an output.
        if after != fake_after and not (after in real.outputs and fake_after in fake.outputs)
    ]
    return found


def trace_differences(real: Outcome, traced: Outcome) -> list[Difference]:
    """For sizes that the trace's guards let through."""
    if real.error or len(real.outputs) != len(traced.outputs):
        return [Difference(Kind.LOST_GUARD, "call", str(real), str(traced))]
    return [
        Difference(Kind.LOST_GUARD, f"output {index}", str(one), str(other))
        for index, (one, other) in enumerate(zip(real.outputs, traced.outputs, strict=True))
        if any(kind in _RELIED_ON and (kind is not Kind.OFFSET or one.numel) for kind in output_kinds(one, other))
    ]


def declines(error: Raised) -> bool:
    """Whether the fake mode has no answer, as opposed to refusing the arguments."""
    return error.type in _NO_FAKE + NEEDS_DATA or "no fake impl registered" in error.message


def _error_kind(real: Raised | None, fake: Raised | None) -> Kind | None:
    if fake is None:
        return Kind.TOO_LENIENT
    if real is None:
        return Kind.MISSING if declines(fake) else Kind.TOO_STRICT
    return None if real.type == fake.type else Kind.ERROR_TYPE


def output_kinds(real: Any, fake: Any) -> Iterator[Kind]:
    if real == fake:
        return
    if not (isinstance(real, TensorMeta) and isinstance(fake, TensorMeta)):
        yield Kind.DTYPE if isinstance(real, str) and isinstance(fake, str) else Kind.SIZE
        return
    if real.sizes != fake.sizes:
        yield Kind.SIZE
    elif real.strides != fake.strides or real.layout != fake.layout:
        dims = zip(real.sizes, real.strides, fake.strides, strict=True)
        addressing = real.numel and any(size > 1 and one != other for size, one, other in dims)
        yield Kind.STRIDE if addressing or real.layout != fake.layout else Kind.UNIT_STRIDE
    for kind, field in _PLAIN_FIELDS:
        if getattr(real, field) != getattr(fake, field):
            yield kind


_PLAIN_FIELDS = (
    (Kind.DTYPE, "dtype"),
    (Kind.DEVICE, "device"),
    (Kind.OFFSET, "offset"),
    (Kind.CONJ, "conj"),
    (Kind.NEG, "neg"),
    (Kind.ALIASING, "storage"),
)


def _describe(kind: Kind, call: Call, output: Any) -> str:
    if kind is not Kind.ALIASING:
        return show(output)
    owners = [meta.storage for meta in call.tensors]
    if output.storage in owners:
        return f"{output}, in the memory of tensor argument {owners.index(output.storage)}"
    return f"{output}, in new memory #{output.storage - len(set(owners))}"
