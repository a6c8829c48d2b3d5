"""Torch's modules, by the part that their frames play in a fake call. A name covers its submodules."""

import re

# Between a call and its fake kernel.
DISPATCHING = (
    "torch._compile",
    "torch._dynamo.eval_frame",
    "torch._library.fake_impl",
    "torch._library.utils",
    "torch._ops",
    "torch._subclasses.fake_tensor",
    "torch._subclasses.functional_tensor",
    "torch.fx.experimental.proxy_tensor",
    "torch.library",
    "torch.utils._python_dispatch",
    "torch.utils._stats",
)

# They make the calls that they would make on real tensors, or run the user's code as it stands.
FORWARDING = (
    # Eager's front end, and composites that the Python dispatcher has in Python
    "torch._decomp.decompositions",
    "torch._jit_internal",
    "torch._lobpcg",
    "torch._lowrank",
    "torch._ops",
    "torch._prims_common.wrappers",
    "torch._tensor",
    "torch.amp",
    "torch.autograd",
    "torch.distributions",
    "torch.functional",
    "torch.nn",
    "torch.optim",
    "torch.overrides",
    "torch.signal",
    "torch.utils._contextlib",
    "torch.utils._device",
    # make_fx and export
    "torch._compile",
    "torch._dynamo.eval_frame",
    "torch._export",
    "torch._functorch._aot_autograd.graph_capture_wrappers",
    "torch._functorch._aot_autograd.utils",
    "torch._functorch.functional_call",
    "torch._utils_internal",
    "torch.export",
    "torch.fx",
    # Launchers
    "torch.multiprocessing",
    "torch.testing",
)

# The source file from which torch puts kernels in Triton and the like before some of its own.
OVERRIDES_KERNELS = re.compile(r"torch._native.registry\.py$")

# Functions of Dynamo's, as module and name.
RUNS_A_NODE = ("torch._dynamo.utils", "run_node")
TRACES_A_BACKWARD = ("torch._dynamo.variables.higher_order_ops", "trace_backward_graph")
