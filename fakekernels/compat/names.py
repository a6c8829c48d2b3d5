"""Where torch keeps each private name."""

import torch

# A path is "module:attribute.attribute". With "#" before its last step, the name is a function that reads that
# attribute from its argument, and the rest of the path leads to a specimen.
FAKES = "torch._subclasses.fake_tensor"
PROXIES = "torch.fx.experimental.proxy_tensor"
SYMBOLIC_SHAPES = "torch.fx.experimental.symbolic_shapes"
_AN_OVERLOAD = "torch:ops.aten.add.Tensor"

# What the patch needs from the start.
_PATCH = {
    # Operators and the dispatcher
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    "DispatchKey": "torch._C:DispatchKey",
    "schema_of": f"{_AN_OVERLOAD}#_schema",
    "qualified_name_of": f"{_AN_OVERLOAD}#_name",
    "overload_name_of": f"{_AN_OVERLOAD}#_overloadname",
    "dispatch_cache_of": f"{_AN_OVERLOAD}#_dispatch_cache",
    "all_operator_names": "torch._C:_dispatch_get_all_op_names",
    "registrations_for_key": "torch._C:_dispatch_get_registrations_for_dispatch_key",
    "has_any_kernel": "torch._C:_dispatch_has_kernel",
    "has_kernel_for_key": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "dump_kernels": "torch._C:_dispatch_dump",
    "DisableTorchDispatch": "torch._C:_DisableTorchDispatch",
    "DisablePythonDispatcher": "torch._C:_DisablePythonDispatcher",
    "disable_current_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "decomposition_table": "torch._decomp:decomposition_table",
    "meta_table": "torch._decomp:meta_table",
    # Tensors
    "has_symbolic_sizes": "torch:Tensor#_has_symbolic_sizes_strides",
    "is_alias_of": "torch._C:_is_alias_of",
    "make_wrapper": "torch:Tensor._make_wrapper_subclass",
    "nnz": "torch:Tensor._nnz",
    "fake_nnz": f"{FAKES}:FakeTensor._nnz",
    "functional_nnz": "torch._subclasses.functional_tensor:FunctionalTensor._nnz",
    "call_nnz_packet": "torch:ops.aten._nnz._op",
    "call_nnz_overload": "torch:ops.aten._nnz.default._op",
    "uncoalesced_values": "torch:Tensor._values",
    "set_conj": "torch._C:_set_conj",
    "set_neg": "torch._C:_set_neg",
    "guard": "torch:_check",
    **{
        name: f"torch.utils._pytree:{name}"
        for name in ("tree_flatten", "tree_unflatten", "tree_leaves", "tree_map_only", "tree_structure")
    },
    # Backends
    "has_mkl": "torch._C:has_mkl",
    "has_onednn": "torch._C:_has_mkldnn",
    "has_cudnn": "torch._C:_has_cudnn",
    "is_onednn_enabled": "torch._C:_get_mkldnn_enabled",
    "is_nnpack_enabled": "torch._C:_get_nnpack_enabled",
    "set_onednn_enabled": "torch._C:_set_mkldnn_enabled",
    "set_nnpack_enabled": "torch._C:_set_nnpack_enabled",
    "set_cudnn_enabled": "torch._C:_set_cudnn_enabled",
    "is_cudnn_enabled": "torch._C:_get_cudnn_enabled",
    "preferred_linalg_library": "torch._C:_get_linalg_preferred_backend",
    "MAGMA": "torch._C:_LinalgBackend.Magma",
    "select_conv_backend": "torch._C:_select_conv_backend",
    # Fake tensors
    "FakeTensor": f"{FAKES}:FakeTensor",
    "new_fake": f"{FAKES}:FakeTensor.__new__",
    "FakeTensorMode": f"{FAKES}:FakeTensorMode",
    "UnsupportedOperatorException": f"{FAKES}:UnsupportedOperatorException",
    "BypassDispatchCache": f"{FAKES}:_BypassDispatchCache",
    "in_kernel_invocation_manager": f"{FAKES}:in_kernel_invocation_manager",
    "unset_fake_temporarily": f"{FAKES}:unset_fake_temporarily",
    "fake_tensor_log": f"{FAKES}:log",
    "clear_dispatch_cache": f"{FAKES}:FakeTensorMode.cache_clear",
    "wrap_meta_outputs": f"{FAKES}:FakeTensorMode.wrap_meta_outputs_with_default_device_logic",
    "dispatch_uncached": f"{FAKES}:FakeTensorMode._dispatch_impl",
    "cached_dispatch": f"{FAKES}:FakeTensorMode._cached_dispatch_impl",
    "cache_key": f"{FAKES}:FakeTensorMode._cache_key",
    "make_cache_entry": f"{FAKES}:FakeTensorMode._make_cache_entry",
    "trusts_cpp_meta": f"{FAKES}:FakeTensorMode.cpp_meta_supports_symint",
    "fake_of_prim": "torch:ops.prims.cat.default#prim_meta_impl",
    "get_fast_op_impls": "torch._subclasses.fake_impls:get_fast_op_impls",
    "get_dispatch_mode": "torch._C:_get_dispatch_mode",
    "FAKE_MODE_KEY": "torch._C:_TorchDispatchModeKey.FAKE",
    "backed_size_oblivious": "torch.fx.experimental._config:backed_size_oblivious",
    "shape_config": "torch.fx.experimental:_config",
    # torch.library
    "find_registered": "torch._library.simple_registry:singleton.find",
    "python_kernels": "torch.library:_impls",
    "library_register_fake": "torch.library:Library._register_fake",
    "register_fake_kernel": "torch._library.fake_impl:FakeImplHolder.register",
    "registered_fake_kernel": "torch._library.fake_impl:FakeImplHolder.kernel",
    "FakeImplCtx": "torch._library.fake_impl:FakeImplCtx",
    "set_ctx_getter": "torch._library.fake_impl:set_ctx_getter",
    "global_ctx_getter": "torch._library.fake_impl:global_ctx_getter",
    # Tracing
    "ProxyTorchDispatchMode": f"{PROXIES}:ProxyTorchDispatchMode",
    "FunctionalTensorMode": "torch._subclasses.functional_tensor:FunctionalTensorMode",
    "FunctionalTensor": "torch._subclasses.functional_tensor:FunctionalTensor",
    "functionalize": "torch._subclasses.functional_tensor:FunctionalTensorMode.__torch_dispatch__",
    "disable_functional_mode": "torch._subclasses.functional_tensor:disable_functional_mode",
    "current_backward": "torch._C:_current_graph_task_id",
    "unwrap_functional": "torch:_from_functional_tensor",
    "DisableTorchFunction": "torch._C:DisableTorchFunction",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "trace_graph": f"{PROXIES}:_MakefxTracer._trace_inner",
    "note_torch_function": f"{PROXIES}:TorchFunctionMetadataMode.__torch_function__",
    "get_proxy_slot": f"{PROXIES}:get_proxy_slot",
    "get_proxy_mode": f"{PROXIES}:get_proxy_mode",
    "disable_proxy_modes_tracing": f"{PROXIES}:disable_proxy_modes_tracing",
    "maybe_handle_decomp": f"{PROXIES}:maybe_handle_decomp",
    "make_fx_tracer": f"{PROXIES}:_CURRENT_MAKE_FX_TRACER",
    "current_compile": "torch._guards:CompileContext.try_get",
    # Control flow
    "higher_order_ops": "torch._ops:_higher_order_ops",
    "diff_tensor_meta": "torch._higher_order_ops.utils:diff_tensor_meta",
    "run_with_interpreter": "torch._higher_order_ops.utils:_maybe_run_with_interpreter",
}

# Releases before the first with a C++ fake mode already fill some of its tables, but nothing reads or empties them.
HAS_CPP_FAKE_MODE = hasattr(torch._C, "_CppFakeTensorMode")
_CPP_FAKE_MODE = {
    "cpp_register_meta": "torch._C:_fake_dispatch_register_meta",
    "cpp_deregister_meta": "torch._C:_fake_dispatch_deregister_meta",
    "cpp_deregister_fake": "torch._C:_fake_dispatch_deregister_custom_op_impl",
    "cpp_fake_mode_handler": "torch._higher_order_ops.utils:_fake_mode_handler",
    "dispatch_validated": f"{FAKES}:FakeTensorMode._dispatch_impl_after_validation",
    "CppFakeTensorMode": f"{FAKES}:CppFakeTensorMode",
    "may_fall_back": f"{FAKES}:FakeTensorMode.can_run_unsafe_fallback",
    "fallback_namespaces": f"{FAKES}:FakeTensorMode._can_run_unsafe_fallback_allowed_namespaces",
}

# Modules that are too slow to import with us. What the patch needs of each is tried once the program has imported it.
AOT_METADATA = "torch._functorch._aot_autograd.collect_metadata_analysis"
DTENSOR = "torch.distributed.tensor"
DYNAMO = "torch._dynamo"
EXPORT = "torch.export._trace"
INDUCTOR_GRAPH = "torch._inductor.graph"
INDUCTOR_COMPILE = "torch._inductor.compile_fx"
INDUCTOR_PATTERNS = "torch._inductor.pattern_matcher"
INDUCTOR_WORKER = "torch._inductor.compile_fx_subproc"

GROUPS = {
    "torch": _PATCH | (_CPP_FAKE_MODE if HAS_CPP_FAKE_MODE else {}),
    SYMBOLIC_SHAPES: {
        "ShapeEnv": f"{SYMBOLIC_SHAPES}:ShapeEnv",
        "suppresses_guards": f"{SYMBOLIC_SHAPES}:ShapeEnv._suppress_guards_tls",
        "statically_known_true": f"{SYMBOLIC_SHAPES}:statically_known_true",
        "GuardOnDataDependentSymNode": f"{SYMBOLIC_SHAPES}:GuardOnDataDependentSymNode",
    },
    DYNAMO: {},
    AOT_METADATA: {"transform_tangent": f"{AOT_METADATA}:transform_subclass"},
    DTENSOR: {
        "DTensorSpec": f"{DTENSOR}._dtensor_spec:DTensorSpec",
        "spec_of_dtensor": f"{DTENSOR}:DTensor#_spec",
        "shard_of_dtensor": f"{DTENSOR}:DTensor#_local_tensor",
        "sharding_propagator": f"{DTENSOR}:DTensor._op_dispatcher.sharding_propagator",
        "propagate_sharding": f"{DTENSOR}._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
        "redistribute": f"{DTENSOR}._redistribute:Redistribute.forward",
        "clear_sharding_cache": "torch._C:_clear_DTensor_sharding_propagator_cache",
        "detect_fake_mode": "torch._guards:detect_fake_mode",
    },
    INDUCTOR_GRAPH: {
        "lower_graph": f"{INDUCTOR_GRAPH}:GraphLowering.run",
        "lower_call": f"{INDUCTOR_GRAPH}:GraphLowering.call_function",
        "TensorBox": "torch._inductor.ir:TensorBox",
        "layout_constraints": "torch._inductor.lowering:_maybe_layout_constraints",
        "constrain_to_fx_strides": "torch._inductor.lowering:constrain_to_fx_strides",
        "fallback_handler": "torch._inductor.lowering:fallback_handler",
        "lower_to_dtype": "torch._inductor.lowering:to_dtype",
    },
    INDUCTOR_COMPILE: {
        "compile_forward": f"{INDUCTOR_COMPILE}:_compile_fx_main",
        "compile_graph": f"{INDUCTOR_COMPILE}:_compile_fx_inner",
        "compile_in_process": f"{INDUCTOR_COMPILE}:_InProcessFxCompile.codegen_and_compile",
    },
    EXPORT: {},  # Only workarounds wait for it.
    INDUCTOR_PATTERNS: {"trace_pattern": f"{INDUCTOR_PATTERNS}:gen_pattern_and_search_gm"},
    INDUCTOR_WORKER: {"compile_in_worker": f"{INDUCTOR_WORKER}:_SubprocessFxCompile._run_in_child_subprocess"},
}

# By workaround, which goes off alone without them.
_LAYERS = "torch._decomp.decompositions"
_V = {"V": "torch._inductor.virtualized:V"}
_REDIRECT = {"redirect_in_export": "torch._export.non_strict_utils:_NonStrictTorchFunctionHandler._override"}
WORKAROUNDS = {
    "export_backends": {"backends_switched_off": f"{EXPORT}:_ignore_backend_decomps"},
    "export_tensor_of_sizes": _REDIRECT | {"linspace_reference": "torch._refs:linspace"},
    "export_layout_guards": _REDIRECT
    | {"node_metadata": f"{PROXIES}:_extract_tensor_metadata", "HigherOrderOperator": "torch._ops:HigherOrderOperator"},
    "aoti_unit_sizes": {
        "lower_output": f"{INDUCTOR_GRAPH}:GraphLowering.output",
        "AssertScalar": "torch._inductor.ir:AssertScalar",
    },
    "export_composites": {
        "kernel_caller_of": f"{_AN_OVERLOAD}#_op_dk",
        "upsampling_scale": f"{_LAYERS}:_compute_scale",
        "pad_chunks": f"{_LAYERS}:_pad_chunk",
        "check": "torch:_check",
    },
    "rnn_export_length": {name: f"{_LAYERS}:{name}" for name in ("one_layer_rnn", "one_layer_lstm")},
    "lstm_workspace": {name: f"{_LAYERS}:{name}" for name in ("one_layer_lstm", "select_one_layer_lstm_function")},
    "symbolic_fill_order": _V | {"get_fill_order": "torch._inductor.ir:get_fill_order"},
    "symbolic_broadcast": _V | {"make_expand_reindexer": "torch._inductor.ir:ExpandView.make_reindexer"},
    "as_strided_updates": {"is_updated": "torch:_functionalize_has_data_mutation", "base_of": "torch:Tensor#_base"},
    "as_strided_views": {"start_lowering": f"{INDUCTOR_GRAPH}:GraphLowering.__init__"},
    "overlapping_writes": _V
    | {
        "Buffer": "torch._inductor.ir:Buffer",
        "FlexibleLayout": "torch._inductor.ir:FlexibleLayout",
        "lower_clone": "torch._inductor.lowering:clone",
        "extract_read_writes": "torch._inductor.dependencies:extract_read_writes",
    },
    "dtensor_reshape": {"DTensor": f"{DTENSOR}:DTensor"},
    "quantized_dtype": {"make_tensor_variable": f"{DYNAMO}.variables.tensor:TensorVariable.__init__"},
    "cond_operand_strides": _V
    | {
        "require_exact_strides": "torch._inductor.ir:ExternKernel.require_exact_strides",
        "lowerings": "torch._inductor.lowering:lowerings",
    },
    "mending": _V
    | {
        "generate_extern_call": "torch._inductor.scheduler:Scheduler.codegen_extern_call",
        "assert_sizes": "torch._inductor.ir:ExternKernel.codegen_size_asserts",
        "inductor_settings": "torch._inductor:config",
        "WrapperLine": "torch._inductor.codegen.wrapper:WrapperLine",
        **{
            name: f"torch._inductor.ir:{name}"
            for name in ("FallbackKernel", "IRNode", "MultiOutput", "ReinterpretView", "ShapeAsConstantBuffer")
        },
    },
    "cond_branch_strides": _V
    | {
        "require_exact_strides": "torch._inductor.ir:ExternKernel.require_exact_strides",
        "convert_shape_to_inductor": "torch._inductor.utils:convert_shape_to_inductor",
    },
}

FAKE_GROUP = "torch.testing._internal.distributed.fake_pg"

# The patch does without these.
CHECKER = {
    "operator_name_of": f"{_AN_OVERLOAD}#_opname",
    "storage_id": "torch:UntypedStorage#_cdata",
    "is_zero_tensor": "torch:Tensor._is_zerotensor",
    "SetExcludeDispatchKeyGuard": "torch._C:_SetExcludeDispatchKeyGuard",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "custom_op_definition": "torch._library.custom_ops:_maybe_get_opdef",
    "allow_backend_flags": "torch.backends:__allow_nonbracketed_mutation_flag",
    "dispatch_key_for_device": "torch._C:_dispatch_key_for_device",
    "is_in_bad_fork": "torch.cuda:_is_in_bad_fork",
    "DimDynamic": f"{SYMBOLIC_SHAPES}:DimDynamic",
    "StatelessSymbolicContext": f"{SYMBOLIC_SHAPES}:StatelessSymbolicContext",
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "dynamo_config": "torch._dynamo:config",
    "as_if_exporting": "torch._export.utils:_compiling_state_context",
    "inductor_config": "torch._inductor:config",
    "inductor_default_cache": "torch._inductor.runtime.cache_dir_utils:default_cache_dir",
    "lookup_backend": "torch._dynamo:lookup_backend",
    "inductor_fallbacks": "torch._inductor.lowering:fallbacks",
    "IncludeDispatchKeyGuard": "torch._C:_IncludeDispatchKeyGuard",
    "DynamicOutputShapeException": f"{FAKES}:DynamicOutputShapeException",
    "DataDependentOutputException": f"{FAKES}:DataDependentOutputException",
    "push_mode": "torch.utils._python_dispatch:_push_mode",
    "pop_mode": "torch.utils._python_dispatch:_pop_mode",
    "call_cond": "torch._higher_order_ops.cond:CondOp.__call__",
    "call_while_loop": "torch._higher_order_ops.while_loop:WhileLoopOp.__call__",
    "op_implementations": "torch._subclasses.fake_impls:op_implementations_dict",
    "check_with": "torch:_check_with",
    "scoped_library": "torch.library:_scoped_library",
    "aot_function": "torch._functorch.aot_autograd:aot_function",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "make_fx": f"{PROXIES}:make_fx",
    "maybe_mark_dynamic": "torch._dynamo:maybe_mark_dynamic",
    "trace_log": "torch._logging._internal:trace_log",
    "correct_aliasing": "torch.utils._python_dispatch:return_and_correct_aliasing",
    "FakeStore": f"{FAKE_GROUP}:FakeStore",
    "seeding_wrapper": "torch.testing._internal.common_methods_invocations:wrapper_set_seed",
    "op_db": "torch.testing._internal.common_methods_invocations:op_db",
}

# The modules that define those of torch's own namespaces which it does not load by itself.
DEFINING_MODULES = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed"}
