"""Whether AOTAutograd can trace a custom operator and its backward. No single fake call shows that."""

from __future__ import annotations

from typing import Any

import torch

from fakekernels.check.model.calls import Outcome, leaves
from fakekernels.check.model.cases import Example, tensors_in
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Difference, Kind
from fakekernels.check.runners.isolation import PATIENCE, forks_can_differentiate, once
from fakekernels.check.runners.pool import StepLost
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.user.subject import NO_DERIVATIVE
from fakekernels.compat import aot_function
from fakekernels.hooks.patch import is_enabled
from fakekernels.protection.repeats import require_no_file
from fakekernels.schemas import has_autograd_kernel


def check_tracing(example: Example, tally: Tally, patience: float = PATIENCE) -> None:
    """A fake that is known to be wrong or missing would fail here too, so it comes after all other checks."""
    if tally.findings:
        return
    is_stuck_here = any(example.requires_grad) and not forks_can_differentiate()
    try:
        found = once(lambda: _obstacle(example), None if is_stuck_here else example.case.call.device, 6 * patience)
    except StepLost as lost:
        tally.mishaps.append(f"{lost.blame()} under AOTAutograd: {example.case.call}")
        return
    if found:
        difference, requires_grad = found
        tally.add(Finding(example.case, difference, True, is_enabled(), by_line=True, requires_grad=requires_grad))


def _obstacle(example: Example) -> tuple[Difference, tuple[bool, ...]] | None:
    call, requires_grad = example.case.call, example.requires_grad

    def function(*tensors: torch.Tensor) -> Any:
        args, kwargs = call.bind(tensors)
        require_no_file(leaves((args, kwargs)))
        return call.overload(*args, **kwargs)

    def run(function: Any, requires_grad: tuple[bool, ...]) -> list[Any]:
        inputs = [x.requires_grad_(wanted) for x, wanted in zip(example.case.build(), requires_grad, strict=True)]
        outputs = list(leaves(function(*inputs)))
        if roots := [each for each in tensors_in(outputs) if each.requires_grad and has_autograd_kernel(call.overload)]:
            sources = [each for each in inputs if each.requires_grad]
            torch.autograd.grad(roots, sources, list(map(torch.ones_like, roots)), allow_unused=True)
        return outputs

    with quietly(), torch.enable_grad():
        try:
            outputs = run(function, requires_grad)
        except Exception as error:
            if not NO_DERIVATIVE.search(str(error)):
                return None
            outputs = run(function, requires_grad := (False,) * len(requires_grad))
        if not has_autograd_kernel(call.overload):
            if example.in_grad_mode and any(each.requires_grad for each in tensors_in(outputs)):
                return Difference(Kind.AUTOGRAD, "call", "a result requires grad", "no autograd kernel"), requires_grad
            requires_grad = (False,) * len(requires_grad)
        if not call.tensors or any(isinstance(each, (int, float, complex)) for each in outputs):
            return None  # Dynamo breaks the graph at most such calls, and AOTAutograd never meets them.
        try:
            run(aot_function(function, lambda graph, inputs: graph, dynamic=True), requires_grad)
        except Exception as error:
            return Difference(Kind.COMPILE_ERROR, "AOTAutograd", "runs", str(Outcome.of_error(error))), requires_grad
    return None
