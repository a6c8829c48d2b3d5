"""How a traced run in a context differs from the eager one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fakekernels.check.model.calls import Describer
from fakekernels.check.runners.compiled import describe_failure
from fakekernels.check.sweep.contexts.programs import Context
from fakekernels.check.sweep.contexts.subject import Subject
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences

_SEVERITY = {"": 0, "layout": 1, "lenient": 1, "error": 2, "values": 3}


def severity(fault: str) -> int:
    """A fault is empty, or one of these words, a colon and the details."""
    return _SEVERITY[fault.partition(":")[0]]


def _eager(context: Context, subject: Subject) -> Sequence[Tensor] | Exception:
    torch.manual_seed(0)
    try:
        with torch.compiler.set_stance("force_eager"):
            results = context.run(subject._replace(is_eager=True))
    except Exception as error:
        return error
    assert not callable(results)
    return results


def fault_in(context: Context, subject: Subject, has_values: bool) -> str | Callable[[], str] | None:
    """None if eager cannot run a valid call in this context. A function if the rest must be run without the patch."""
    expected = _eager(context, subject)
    if isinstance(expected, Exception) and not context.is_for_refused:
        return None
    has_values &= context.has_values
    if has_values and not isinstance(expected, Exception):  # Some kernels leave memory unwritten.
        again = _eager(context, subject)
        has_values = not isinstance(again, Exception) and not value_differences([], expected, again)

    def judge(run: Callable[[], Sequence[Tensor] | Callable[[], Sequence[Tensor]]]) -> str | Callable[[], str]:
        torch.manual_seed(0)
        try:
            results = run()
        except Exception as error:
            return "" if isinstance(expected, Exception) else f"error: {describe_failure(error)}"
        if callable(results):
            return lambda: str(judge(results))
        if isinstance(expected, Exception):
            return f"lenient: eager raises {describe_failure(expected)}"
        if has_values and (found := value_differences([], expected, results)):
            return f"values: {found[0].fake} for {found[0].real}"
        found = layout_differences(*(Describer().outcome([], each) for each in (expected, results)))
        return f"layout: {found[0].fake} for {found[0].real}" if found else ""

    torch.compiler.reset()
    return judge(functools.partial(context.run, subject))
