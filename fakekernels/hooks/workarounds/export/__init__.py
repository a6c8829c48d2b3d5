"""Bugs of `torch.export`."""

from fakekernels.hooks.workarounds.export import (
    aoti_unit_sizes,
    backends,
    composites,
    layout_guards,
    loaded_guards,
    rnn_length,
    tensor_of_sizes,
)

HOOKS = (
    aoti_unit_sizes.HOOK,
    backends.HOOK,
    composites.HOOK,
    layout_guards.HOOK,
    loaded_guards.HOOK,
    rnn_length.HOOK,
    tensor_of_sizes.HOOK,
)
