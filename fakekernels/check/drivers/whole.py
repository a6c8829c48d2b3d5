"""Compares a whole function under torch.compile with the same function in eager."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fakekernels.check.drivers.watch import Watch, users_line
from fakekernels.check.model.calls import Call, Describer, TensorMeta
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Difference, Exempt, Kind, Match, Mismatch
from fakekernels.check.runners.compiled import describe_failure
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.state import Journal, leaving_no_trace
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.check.verdicts.decide_compiled import values_are_determined
from fakekernels.compat import tree_leaves
from fakekernels.hooks.patch import is_enabled


def compare_compiled(
    function: Callable[..., Any],
    run: Callable[[Any], list[Any]],
    metas: Sequence[TensorMeta],
    watch: Watch,
    dynamic: bool,
) -> None:
    """`run` calls what it is given on fresh inputs, and returns the outputs followed by the gradients."""
    output_count = 0

    def counted(*args: Any, **kwargs: Any) -> Any:
        nonlocal output_count
        result = function(*args, **kwargs)
        output_count = len(tree_leaves(result))
        return result

    journal = Journal()
    is_determined = all(values_are_determined(Call(op, (), {})) for op in watch.tally.calls)
    with leaving_no_trace(function, (), journal):
        eager = run(counted)
    # No dispatch mode may watch compiled code, so the tensors that eager wrote to are put back a second time.
    with leaving_no_trace(function, (), journal, watching=False), quietly():
        try:
            compiled = run(torch.compile(_fresh_caller(function), dynamic=dynamic))
        except Exception as error:
            found = [Difference(Kind.COMPILE_ERROR, "call", "runs", describe_failure(error))]
        else:
            found = layout_differences(*(Describer().outcome([], side[:output_count]) for side in (eager, compiled)))
            if not found and is_determined:
                found = value_differences((f"output {at}" for at in range(output_count)), eager, compiled)
    name = getattr(function, "__qualname__", type(function).__name__)
    case = Case(
        Call(f"torch.compile({name})", tuple(metas), {}), (NO_VALUES,) * len(metas), users_line(), watch.variant
    )
    agreed = Match() if is_determined else Exempt("undetermined values")
    watch.tally.count(Mismatch(tuple(found)) if found else agreed, case.call.op, case.call.device)
    for difference in found:
        watch.tally.add(Finding(case, difference, dynamic, is_enabled(), compiled=True))


def _fresh_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo counts recompiles by code object, and past its limit silently runs eagerly."""

    def caller(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    caller.__code__ = caller.__code__.replace()
    return caller
