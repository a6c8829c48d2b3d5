"""Bugs of `torch.export`."""

from fakekernels.hooks.workarounds.export import backends, composites, rnn_length, tensor_of_sizes

HOOKS = backends.HOOK, composites.HOOK, rnn_length.HOOK, tensor_of_sizes.HOOK
