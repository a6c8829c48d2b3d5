"""A finding as a script and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fakekernels.check.explain.custom_repro import custom_repro_script
from fakekernels.check.explain.repro import compile_repro_script, repro_script
from fakekernels.check.explain.reuse_repro import reuse_repro_script
from fakekernels.check.model.findings import Finding
from fakekernels.schemas import is_custom


def repro_of(finding: Finding, imports: Sequence[str] = ()) -> str:
    """`imports` are modules that define custom operators."""
    if is_custom(finding.op) and not finding.compiled and finding.reuse is None:
        return custom_repro_script(finding, imports)
    if finding.reuse is not None:
        return reuse_repro_script(finding.reuse, finding.kind, patched=finding.patched)
    if finding.compiled:
        return compile_repro_script(finding.case, dynamic=finding.dynamic, patched=finding.patched)
    return repro_script(finding.case, finding.kind, dynamic=finding.dynamic, patched=finding.patched)


def as_json(finding: Finding) -> dict[str, Any]:
    return {
        "op": finding.op,
        "kind": finding.kind.value,
        "regression": finding.regression,
        "calls": finding.calls,
        "call": str(finding.case.call),
        "sample": finding.case.origin,
        "variant": finding.case.variant,
        "trace": finding.reuse and str(finding.reuse),
        "where": finding.difference.where,
        "real": finding.real,
        "fake": finding.fake,
        "repro": repro_of(finding),
    }
