"""Whether a whole check has passed. Every command, `crosscheck` and the plugin ask here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import CRASHED, NO_TENSOR, UNCOMPARED, NotRun
from fakekernels.schemas import is_custom, namespace_of

PASSED, FAILED, UNCHECKED = 0, 1, 2


class Status(NamedTuple):
    code: int
    causes: list[str]  # Beside the findings.


def status_of(tally: Tally, has_findings: bool | None = None, program: int = 0) -> Status:
    """0 only if what was asked for was checked, and was right.

    `has_findings` leaves out those that are excused. `program` is the exit status of the program that was watched.
    """
    unmet = [*([] if +tally.calls else ["No call was checked"]), *tally.unmet]
    causes = list(dict.fromkeys([*unmet, *tally.gaps, *_left_open(tally)]))
    if program:
        return Status(program % 256 or FAILED, causes)  # A shell sees only the low byte.
    if tally.findings if has_findings is None else has_findings:
        return Status(FAILED, causes)
    return Status(UNCHECKED if unmet else FAILED if causes else PASSED, causes)


def _left_open(tally: Tally) -> Iterable[str]:
    for each in sorted(+tally.verdicts):
        if each.status != NotRun.status or each.reason == NO_TENSOR.reason:
            continue
        if each.op and not tally.calls[each.op] and (is_custom(each.op) or CRASHED in each.reason):
            yield f"No call of {each.op} was checked: {each.reason}"
        elif each.reason.startswith((UNCOMPARED, "fakekernels failed")):
            yield f"{each.op or 'A variant'}: {each.reason}"


def require_calls(tally: Tally, name: str, covers: Callable[[str], bool], hint: str = "") -> None:
    """`name` was asked for, and stands for the overloads that `covers` accepts."""
    if not any(map(covers, +tally.calls)):
        tally.unmet.append(f"No call of {name} was checked{hint}")


def require_namespaces(tally: Tally, namespaces: Iterable[str]) -> None:
    for name in namespaces:
        require_calls(tally, f"the namespace {name}", lambda op: namespace_of(op) == name)  # noqa: B023
