"""Has the fake mode ask the rules, tells them who calls, and keeps caches from mixing their answers with stock's."""

from fakekernels.hooks.serve import callers, compile_caches, dispatch_cache, fake_mode, get_ctx, sparse_nnz

HOOKS = tuple(
    hook
    for module in (fake_mode, get_ctx, sparse_nnz, dispatch_cache, compile_caches, callers)
    for hook in module.HOOKS
)
