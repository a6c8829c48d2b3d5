"""Which of Inductor's fallbacks have a fake kernel that a run has shown to be right.

Inductor calls a fallback's real kernel and trusts its fake for the strides, so these are the fakes that must be exact.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from fakekernels.check.model.findings import Finding
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Kind
from fakekernels.check.storage.fault_list import open_reasons
from fakekernels.compat import OpOverload, operator_name_of
from fakekernels.hooks.patch import active_rules
from fakekernels.kernels.catalogue import rule_for
from fakekernels.schemas import (
    find_overload,
    has_kernel,
    out_names,
    overloads_like,
)


class Status(str, enum.Enum):
    OUR_RULE = "verified with our rule"
    STOCK = "verified stock"
    WRONG = "wrong"
    NO_FAKE = "no fake"
    NEEDS_GPU = "needs a GPU"
    NO_SAMPLES = "no samples"


class Fallback(NamedTuple):
    op: str
    status: Status
    calls: int
    note: str = ""


_ON_EVERY_DEVICE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")


def _runs_on_cpu(op: OpOverload) -> bool:
    if torch.Tag.generated in op.tags and out_names(op):
        return any(_runs_on_cpu(form) for form in overloads_like(op, operator_name_of(op)) if not out_names(form))
    # An "overrideable" operator is a stub that raises, for out-of-tree devices to replace.
    return "overrideable" not in operator_name_of(op) and any(
        has_kernel(op, key) for key in ("CPU", "SparseCPU", *_ON_EVERY_DEVICE)
    )


def _judge(op: str, tally: Tally, findings: Sequence[Finding], settings: Settings) -> Fallback:
    calls = tally.calls[op]
    # A fallback runs its real kernel, which still refuses what a lenient fake has let through.
    if findings and not rule_for(op, settings.device_type) and all(each.kind is Kind.TOO_LENIENT for each in findings):
        return Fallback(op, Status.STOCK, calls, "Its fake accepts arguments that the real kernel then refuses.")
    if findings:
        status = Status.NO_FAKE if all(each.kind is Kind.MISSING for each in findings) else Status.WRONG
        kinds = ", ".join(sorted(each.kind.value for each in findings))
        return Fallback(
            op, status, calls, open_reasons(settings.device_type).get(op, kinds) if not settings.stock else kinds
        )
    if tally.accepted[op]:
        is_ours = op in active_rules() and not settings.stock and rule_for(op, settings.device_type)
        return Fallback(op, Status.OUR_RULE if is_ours else Status.STOCK, calls)
    if settings.device == "cpu" and not _runs_on_cpu(find_overload(op)):
        return Fallback(op, Status.NEEDS_GPU, calls)
    if op.startswith("aten._scaled_addmm"):
        return Fallback(op, Status.NO_SAMPLES, calls, "It takes float8, which the samples and the rules leave out.")
    if "sparse" in op:
        return Fallback(op, Status.NO_SAMPLES, calls, "It makes a sparse tensor, at which Dynamo breaks the graph.")
    return Fallback(op, Status.NO_SAMPLES, calls, "each sample was refused or not run" if calls else "")


def judge_all(ops: Iterable[str], tally: Tally, settings: Settings) -> list[Fallback]:
    findings = tally.findings
    return [_judge(op, tally, [each for each in findings if each.op == op], settings) for op in sorted(ops)]


def percent_verified(fallbacks: Sequence[Fallback]) -> float:
    """Of those that can run on the device."""
    runnable = [each for each in fallbacks if each.status is not Status.NEEDS_GPU]
    verified = sum(each.status in (Status.OUR_RULE, Status.STOCK) for each in runnable)
    return 100 * verified / len(runnable) if runnable else 100.0
