"""Has the rest of torch agree with the rules: decompositions, lowerings, control flow, export, autograd and DTensor."""

from fakekernels.hooks.conform import (
    control_flow,
    decompositions,
    dtensors,
    functionalization,
    lowerings,
    tangents,
    traces,
)

HOOKS = tuple(
    hook
    for module in (decompositions, control_flow, functionalization, traces, tangents, dtensors, lowerings)
    for hook in module.HOOKS
)
