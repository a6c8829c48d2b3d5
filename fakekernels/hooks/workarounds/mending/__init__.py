"""Generated code copies a result whose strides were mispredicted, where stock's dies in an assertion."""

from __future__ import annotations

import functools
from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def install(choice: Choice, edits: Edits) -> None:
    from fakekernels.hooks.workarounds.mending import cpp_wrapper, python_wrapper, results, returned

    generate, assert_sizes = compat.current("generate_extern_call"), compat.current("assert_sizes")

    @functools.wraps(generate)
    def generate_extern_call(scheduler: Any, scheduler_node: Any) -> None:
        """A call's results are checked at once. When Inductor comes to them, its inputs may have been freed."""
        graph, node, wrapper = compat.V.graph, scheduler_node.node, compat.V.graph.wrapper_code
        scheduler.free_buffers = lambda: None
        try:
            with python_wrapper.unless_checked(node, wrapper):
                generate(scheduler, scheduler_node)
        finally:
            del scheduler.free_buffers
        for result in () if graph.fx_wrapper else results.of_call(node):
            if graph.cpp_wrapper:
                cpp_wrapper.mend(result, wrapper)
            else:
                python_wrapper.check(result, wrapper, assert_sizes)
        scheduler.free_buffers()

    @functools.wraps(assert_sizes)
    def assert_own_sizes(node: Any, wrapper: Any) -> None:
        graph, result = compat.V.graph, results.Result(node, node, ())
        if graph.cpp_wrapper and isinstance(node, compat.FallbackKernel):
            cpp_wrapper.mend(result, wrapper)
        if graph.cpp_wrapper or graph.fx_wrapper or isinstance(node, compat.MultiOutput):
            assert_sizes(node, wrapper)
        else:
            python_wrapper.check(result, wrapper, assert_sizes)

    edits.replace("generate_extern_call", generate_extern_call)
    edits.replace("assert_sizes", assert_own_sizes)
    edits.replace("compile_forward", functools.partial(returned.noting, compat.current("compile_forward")))


def repro() -> None:
    import warnings

    @torch.library.custom_op("repro::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(lambda x: x.new_empty(x.shape))
    x = torch.randn(4, 6).t()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.testing.assert_close(torch.compile(lambda x: double(x) + 1)(x), x * 2 + 1)


HOOK = Hook(
    "mending",
    WORKAROUND,
    install,
    edits="the code that Inductor generates after a call of a real kernel",
    why="It dies in an assertion where a fake has mispredicted only strides, which a copy can mend.",
    waits_for=compat.INDUCTOR_COMPILE,
    repro=repro,
)
