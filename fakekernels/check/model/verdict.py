"""The four things that can become of a call."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import ClassVar, NamedTuple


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
    # Only custom operators are checked for these.
    NUMBER = "number"  # A result that is no tensor has another value.
    SPECIALISED = "specialised"  # The fake fixes a symbolic size, though it takes any.
    BOUND = "bound"  # A size that depends on data lies outside the range that the fake promises.
    UNDECLARED_MUTATION = "undeclared-mutation"
    UNDECLARED_ALIAS = "undeclared-alias"
    AUTOGRAD = "autograd"  # Gradients flow through an operator that has no autograd kernel.
    KERNEL_CRASH = "kernel-crash"  # The real kernel crashes or hangs on the same values in another layout.

    def __str__(self) -> str:
        return self.value


class Difference(NamedTuple):
    kind: Kind
    where: str
    real: str
    fake: str


@dataclass(frozen=True)
class Match:
    status: ClassVar[str] = "match"
    reason: str = "same result"
    values: str | None = None  # "same" or "uninformative", if they were read.


@dataclass(frozen=True)
class Mismatch:
    status: ClassVar[str] = "mismatch"
    differences: tuple[Difference, ...]
    values: str | None = None  # As in `Match`, or "misread".

    @property
    def reason(self) -> str:
        return self.differences[0].kind.value


@dataclass(frozen=True)
class Exempt:
    """Both sides ran, but the real one is no standard for all of the result."""

    status: ClassVar[str] = "exempt"
    reason: str
    values: str | None = None  # "undetermined", if only they are exempt.


@dataclass(frozen=True)
class NotRun:
    status: ClassVar[str] = "not run"
    reason: str


Verdict = Match | Mismatch | Exempt | NotRun
STATUSES = tuple(each.status for each in (Match, Mismatch, Exempt, NotRun))
NOT_PLAIN = NotRun("an argument is not a plain tensor")
NO_TENSOR = NotRun("the call involves no tensor")
CRASHED = "crashed or hung"  # Ends the reason.
UNCOMPARED = "values not compared"  # Begins the reason.
NOT_COMPILED = NotRun(f"{UNCOMPARED}: nothing was compiled, as Dynamo is switched off or skips the function")
