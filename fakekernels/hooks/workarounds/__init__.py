"""One file for each bug of torch that is no wrong fake. Each has a repro in plain torch, which the tests run."""

from fakekernels.hooks.workarounds import (
    adaptive_max_pool3d_gradient,
    avg_pool_gradient,
    cond_branch_strides,
    cond_operand_strides,
    embedding_bag_gaps,
    lstm_workspace,
    max_pool_indices,
    mending,
    rnn_export_length,
    symbolic_broadcast,
    symbolic_fill_order,
    unfrozen_linear_weight,
)

HOOKS = (
    adaptive_max_pool3d_gradient.HOOK,
    avg_pool_gradient.HOOK,
    cond_branch_strides.HOOK,
    cond_operand_strides.HOOK,
    embedding_bag_gaps.HOOK,
    lstm_workspace.HOOK,
    max_pool_indices.HOOK,
    mending.HOOK,
    rnn_export_length.HOOK,
    symbolic_broadcast.HOOK,
    symbolic_fill_order.HOOK,
    unfrozen_linear_weight.HOOK,
)
