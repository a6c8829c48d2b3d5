"""Gives stock torch's answer to a call that has reached one of our kernels.

A registered fake kernel cannot decline, so this takes the steps that FakeTensorMode would have taken without it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table, meta_table
from torch._ops import OpOverload
from torch._subclasses import fake_impls, fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from fakekernels.hooks.overrides import OUR_SOURCE, users_meta

FAKE_KEY = torch._C._TorchDispatchModeKey.FAKE


def run_stock(mode: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    leaves = [
        leaf for each in (*args, *kwargs.values()) for leaf in (each if isinstance(each, (list, tuple)) else [each])
    ]
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    is_symbolic = any(x._has_symbolic_sizes_strides for x in tensors) or any(type(x) is torch.SymInt for x in leaves)
    if _may_decompose(op, is_symbolic):
        is_plain = all(x.layout == torch.strided for x in tensors)
        with mode:
            if op in decomposition_table and (
                is_symbolic or (fake_tensor.torch_decomp_decompositions(op) and is_plain)
            ):
                return decomposition_table[op](*args, **kwargs)
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
    registered = torch._library.simple_registry.singleton.find(op.name()).fake_impl.kernels
    for kernel in reversed(registered):
        if kernel.source != OUR_SOURCE:
            with mode:
                return kernel(*args, **kwargs)
    with _outside_fake_mode():
        for applies, handler in fake_impls.op_implementations_checks:
            if applies(op) and (result := handler(mode, op, *args, **kwargs)) is not NotImplemented:
                return result
        return _run_meta_kernel(mode, op, args, kwargs, leaves, is_symbolic)


def _may_decompose(op: OpOverload, is_symbolic: bool) -> bool:
    trusts_cpp_meta: Any = FakeTensorMode.cpp_meta_supports_symint
    if op in meta_table or getattr(trusts_cpp_meta, "__wrapped__", trusts_cpp_meta)(FakeTensorMode, op):
        return False
    return not (is_symbolic and op in FakeTensorMode._unbacked_special_fake_handling_ops)


def _run_meta_kernel(
    mode: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], leaves: list[Any], is_symbolic: bool
) -> Any:
    missing: Exception = fake_tensor.UnsupportedOperatorException(op)
    meta = users_meta(op)
    if meta or fake_impls.has_meta(op):
        try:
            with fake_tensor.in_kernel_invocation_manager(mode):
                result = (meta or op)(*args, **kwargs)
        except NotImplementedError as error:
            missing = error
        else:
            device: Any = kwargs.get("device")
            return FakeTensorMode.wrap_meta_outputs_with_default_device_logic(mode, result, op, leaves, device)
    if is_symbolic or not (mode.allow_fallback_kernels and op.namespace == "aten"):
        raise fake_tensor.UnsupportedOperatorException(op)
    return fake_tensor.run_fallback_kernel(mode, op, *pytree.tree_flatten((tuple(args), kwargs)), missing)  # type: ignore[arg-type]


@contextmanager
def _outside_fake_mode() -> Iterator[None]:
    mode = torch._C._unset_dispatch_mode(FAKE_KEY)
    try:
        yield
    finally:
        if mode is not None:
            torch._C._set_dispatch_mode(mode)
