"""What can differ between a real outcome and a fake one."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from fakekernels.check.model.calls import Call, Outcome, TensorMeta, show
from fakekernels.kernels.catalogue import rule_for


class Kind(str, enum.Enum):
    SIZE = "size"
    STRIDE = "stride"
    UNIT_STRIDE = "unit-stride"  # Strides that address nothing: of a size-1 dim, or of an empty tensor.
    DTYPE = "dtype"
    DEVICE = "device"
    OFFSET = "offset"
    CONJ = "conj"
    NEG = "neg"
    ALIASING = "aliasing"
    MUTATION = "mutation"
    VALUES = "values"
    TOO_LENIENT = "too-lenient"
    TOO_STRICT = "too-strict"
    ERROR_TYPE = "error-type"
    MISSING = "missing"
    CRASH = "fake-crash"
    COMPILE_ERROR = "compile-error"
    LOST_GUARD = "lost-guard"  # A trace is reused at sizes where eager refuses the call, or returns something else.
    ADDED_GUARD = "added-guard"  # A trace is not reused, or not made, where stock's is and is right.
    GRAPH_BREAK = "graph-break"  # Dynamo breaks the graph where stock compiles the call rightly.

    def __str__(self) -> str:
        return self.value


class Difference(NamedTuple):
    kind: Kind
    where: str
    real: str
    fake: str


_NO_FAKE = ("UnsupportedOperatorException", "UnsupportedFakeTensorException")
_NEEDS_DATA = ("DataDependentOutputException", "DynamicOutputShapeException", "GuardOnDataDependentSymNode")
# Torch moves refusals between these from release to release. Any other type is a rule that tripped.
_DELIBERATE = ("RuntimeError", "NotImplementedError", "IndexError", "TypeError")


def needs_data(call: Call, fake: Outcome) -> bool:
    """Whether the fake rightly declined, because the result is a Python value that depends on data."""
    # A complex number has no symbolic form.
    declines = fake.error is not None and fake.error.type in (*_NEEDS_DATA, "NotImplementedError")
    return bool(declines and torch.Tag.data_dependent_output in call.overload.tags)


def differences(call: Call, real: Outcome, fake: Outcome) -> list[Difference]:
    if real.error or fake.error:
        kind = _error_kind(call, real, fake)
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


def _error_kind(call: Call, real: Outcome, fake: Outcome) -> Kind | None:
    if fake.error is None:
        return Kind.TOO_LENIENT
    if needs_data(call, fake):
        return None
    declined = fake.error.type in _NO_FAKE + _NEEDS_DATA or "no fake impl registered" in fake.error.message
    if real.error is None:
        return Kind.MISSING if declined else Kind.TOO_STRICT
    if declined or real.error.type == fake.error.type or (rule := rule_for(call.op, "cpu")) is None:
        return None  # Stock's fakes never promised eager's exception type.
    return Kind.ERROR_TYPE if rule.exact_errors or fake.error.type not in _DELIBERATE else None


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
