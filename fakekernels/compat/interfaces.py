"""What the patch needs of torch beyond names: the parameters that it passes, and the attributes of instances.

A function that a hook replaces is not here, since `Edits` holds the wrapper's own parameters against it.
"""

from fakekernels.compat.names import DTENSOR, FAKES, INDUCTOR_GRAPH, PROXIES, SYMBOLIC_SHAPES

# Each call as we make it. An argument that ends in "=" is passed by keyword, and "_" has had several names.
CALLS = {
    "disable_current_modes": "",
    "guard": "cond",
    "check": "cond, message",
    "tree_flatten": "tree, is_leaf",
    "tree_unflatten": "leaves, treespec",
    "tree_leaves": "tree, is_leaf",
    "tree_map_only": "type_or_types_or_pred, func, tree",
    "tree_structure": "tree",
    "new_fake": "cls, _, elem, device",
    "FakeTensorMode": "allow_fallback_kernels=, shape_env=",
    "in_kernel_invocation_manager": "fake_mode",
    "unset_fake_temporarily": "",
    "clear_dispatch_cache": "",
    "wrap_meta_outputs": "self, r, func, flat_args, device",
    "dispatch_uncached": "self, func, types, args, kwargs",
    "get_fast_op_impls": "",
    "find_registered": "qualname",
    "library_register_fake": "self, op_name, fn, allow_override=",
    "register_fake_kernel": "self, func, source, lib=, allow_override=",
    "FakeImplCtx": "_fake_mode, _op",
    "global_ctx_getter": "",
    "disable_functional_mode": "",
    "get_proxy_slot": "obj, tracer, default",
    "get_proxy_mode": "",
    "disable_proxy_modes_tracing": "",
    "current_compile": "",
    "run_with_interpreter": "fn",
    "cpp_fake_mode_handler": "handler",
    "dispatch_validated": "self, func, args, kwargs, flat_args, args_spec, flat_arg_fake_tensors, has_symbolic_sizes",
    "may_fall_back": "self, func",
    "suppresses_guards": "",
    "statically_known_true": "x",
    "detect_fake_mode": "",
    "constrain_to_fx_strides": "fx_node",
    "fallback_handler": "kernel, add_to_fallback_set=",
    "lower_to_dtype": "x, dtype",
    "convert_shape_to_inductor": "lst",
    "lower_clone": "x",
    "linspace_reference": "start, end, steps",
    "extract_read_writes": "fn, normalize=",
}

# By the module that a hook waits for, or by workaround. Then by class.
ATTRIBUTES = {
    "torch": {
        f"{FAKES}:FakeTensor": "fake_mode fake_device constant",
        f"{FAKES}:FakeTensorMode": "shape_env propagate_real_tensors",
        "torch.library:Library": "ns define",
        "torch.fx.passes.shape_prop:TensorMetadata": "stride memory_format",
        "torch._subclasses.functional_tensor:FunctionalTensor": "elem from_functional replace_ commit_update sync",
        "torch._library.fake_impl:FakeImplHolder": "kernels qualname",
        "torch._library.simple_registry:SimpleOperatorEntry": "fake_impl",
        "torch._library.utils:Kernel": "source func",
        "torch._ops:OpOverload": "py_kernels is_view overloadpacket namespace tags",
        "torch._ops:HigherOrderOperator": "python_key_table",
        f"{PROXIES}:ProxyTorchDispatchMode": "decomp_layers pre_dispatch tracer",
        f"{PROXIES}:_MakefxTracer": "parent_tracer pre_dispatch",
        f"{PROXIES}:TorchFunctionMetadataMode": "tracer",
        f"{PROXIES}:_ProxyTensor": "proxy",
        "torch.fx.experimental.sym_node:SymNode": "expr hint shape_env",
    },
    SYMBOLIC_SHAPES: {
        f"{SYMBOLIC_SHAPES}:ShapeEnv": (
            "backed_var_to_val var_to_range tracked_fakes pending_fresh_unbacked_symbols suppress_guards "
            "ignore_fresh_unbacked_symbols create_symbolic_sizes_strides_storage_offset create_symintnode"
        ),
        f"{SYMBOLIC_SHAPES}:TrackedFake": "symbolic_context",
        f"{SYMBOLIC_SHAPES}:Constraint": "warn_only",
    },
    DTENSOR: {
        f"{DTENSOR}._dtensor_spec:DTensorSpec": "tensor_meta placements mesh shallow_copy_with_tensor_meta",
        f"{DTENSOR}:Placement": "is_replicate",
        f"{DTENSOR}._op_schema:OpSchema": "op args_schema kwargs_schema",
        f"{DTENSOR}._op_schema:OutputSharding": "output_spec needs_redistribute redistribute_schema",
        f"{DTENSOR}._sharding_prop:ShardingPropagator": "propagate_op_sharding",
    },
    INDUCTOR_GRAPH: {
        f"{INDUCTOR_GRAPH}:GraphLowering": "current_node sizevars",
        "torch._inductor.ir:TensorBox": "get_dtype",
    },
    "symbolic_broadcast": {
        "torch._inductor.ir:ExpandView": "data get_size",
        "torch._inductor.sizevars:SizeVarAllocator": "is_size_one_or_false",
    },
}
