"""Compares a whole function under torch.compile with the same function in eager."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fakekernels import dry_cuda, mending
from fakekernels.check.model.calls import Call, Describer, is_defined
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import (
    NOT_COMPILED,
    UNCOMPARED,
    Difference,
    Exempt,
    Kind,
    Match,
    Mismatch,
    NotRun,
    Verdict,
)
from fakekernels.check.runners.compiled import describe_failure
from fakekernels.check.runners.isolation import writes_discarded
from fakekernels.check.runners.noise import Poison, noise_repeated
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.state import Journal, leaving_no_trace
from fakekernels.check.user.subject import Subject
from fakekernels.check.user.variants import Variant, tensors_among
from fakekernels.check.user.watch.calls import users_line
from fakekernels.check.user.watch.children import children_unwatched
from fakekernels.check.user.watch.threads_and_subgraphs import running_eagerly
from fakekernels.check.verdicts.compare_compiled import layout_differences, value_differences
from fakekernels.check.verdicts.conditions import Trial, is_random
from fakekernels.compat import disable_current_modes, inductor_config, lookup_backend, tree_leaves
from fakekernels.hooks.patch import is_enabled
from fakekernels.schemas import is_custom


def compare_compiled(subject: Subject, variant: Variant, tally: Tally, dynamic: bool) -> None:
    """`tally` is that of the same function's watched calls, and gets the verdict."""
    ops = list(filter(is_defined, +tally.calls))
    draws = any(is_random(Trial(Case(Call(op, (), {}), ()))) for op in ops)
    # Inductor draws other random numbers, unless it is told to call eager's kernels for them.
    with (
        disable_current_modes(),  # Dynamo compiles nothing under an outer watch, such as the plugin's.
        torch.compiler.set_stance("default"),
        children_unwatched(),
        writes_discarded(),
        noise_repeated(filter(is_custom, ops)),
        inductor_config.patch({"fallback_random": True} if draws else {}),
        inductor_config.patch(compile_threads=1),  # A pool that started here would outlive the protection.
    ):
        verdict = _verdict(subject, variant, dynamic, draws)
    metas = tuple(tensors_among(variant.leaves))
    case = Case(
        Call(f"torch.compile({subject.name})", metas, {}), (NO_VALUES,) * len(metas), users_line(), variant.name
    )
    tally.count(verdict, case.call.op, case.call.device)
    for difference in verdict.differences if isinstance(verdict, Mismatch) else ():
        tally.add(Finding(case, difference, dynamic, is_enabled(), compiled=True))


def _verdict(subject: Subject, variant: Variant, dynamic: bool, draws: bool) -> Verdict:
    function, journal, count = subject.function, Journal(), 0

    def run_eager(fill: int) -> list[Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            nonlocal count
            with Poison(fill):
                result = function(*args, **kwargs)
            count = len(tree_leaves(result))
            return result

        with running_eagerly(), leaving_no_trace(function, subject.given.leaves, journal):
            return subject.run(variant, function=counted)

    def inductor(graph: Any, inputs: Sequence[Any]) -> Any:
        graphs.append(compiled := lookup_backend("inductor")(graph, inputs))
        return compiled

    graphs: list[Any] = []
    eager, again = run_eager(0), run_eager(1)
    # No dispatch mode may watch compiled code, so the tensors that eager wrote to are put back once more.
    with leaving_no_trace(function, subject.given.leaves, journal, watching=False), quietly(), mending.refused():
        try:
            caller = torch.compile(_fresh_caller(function), dynamic=dynamic, backend=inductor)
            compiled = subject.run(variant, function=caller)
        except Exception as error:
            return Mismatch((Difference(Kind.COMPILE_ERROR, "call", "runs", describe_failure(error)),))
    if not graphs:
        return NOT_COMPILED
    if found := layout_differences(*(Describer().outcome([], side[:count]) for side in (eager, compiled))):
        return Mismatch(tuple(found))
    if dry_cuda.is_active():
        return Exempt("dry run")
    return _on_values([f"output {at}" for at in range(count)], eager, again, compiled, draws)


def _on_values(
    names: Sequence[str], eager: Sequence[Any], again: Sequence[Any], compiled: Sequence[Any], draws: bool
) -> Verdict:
    undetermined = {each.where for each in value_differences(names, eager, again)}
    found = [each for each in value_differences(names, eager, compiled) if each.where not in undetermined]
    if found and draws:
        return NotRun(f"{UNCOMPARED}: they differ, but compiled code may have drawn other random numbers")
    if found:
        return Mismatch(tuple(found))
    if undetermined:
        return NotRun(f"{UNCOMPARED}: two eager runs differ in {', '.join(sorted(undetermined))}")
    return Match()


def _fresh_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo counts recompiles by code object, and past its limit silently runs eagerly."""

    def caller(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    caller.__code__ = caller.__code__.replace()
    return caller
