"""What stands in for the rest of the package, where a rule is written out in plain torch. It is read, and not called.

An `if` on a kind of result that the rule never makes is left out, and so is a member of `Target` that it never reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fakekernels import compat
from fakekernels.dispatch.plan import default_of
from fakekernels.rules.dtypes import MODELLED
from fakekernels.rules.results import AfterStock, AsStock, Defer, OnHostUnlessTraced, Spec, Through, View
from fakekernels.target import FFT, Linalg

# Our helpers for symbolic sizes are there to spare guards. PyTorch's own fakes compare sizes, and take the guard.
INLINED = {
    **dict.fromkeys(("hint", "example_of", "surely", "limit_of_device"), "{0}"),
    **dict.fromkeys(("hints", "examples"), "list({0})"),
    **dict.fromkeys(("equals", "same", "is_identical"), "{0} == {1}"),
    "is_known": "bool({0})",
    "is_less": "{0} < {1}",
    "is_not_negative": "{0} >= 0",
    "times": "{0} * {1}",
    "at_least_one": "torch.sym_max({0}, 1)",
    "smaller": "torch.sym_min({0}, {1})",
    "larger": "torch.sym_max({0}, {1})",
    "has_elements": "0 not in list({0})",
    "copy_of_dense": "{1}",
}


def require(condition: Any, message: Callable[[], str], error: type[Exception] = RuntimeError) -> None:
    compat.check_with(error, condition, message)


def is_empty(sizes: Sequence[Any]) -> bool:
    return any(size == 0 for size in sizes)


def all_same(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    return list(ones) == list(others)


class Target:
    """What decides a result, besides the arguments."""

    def __init__(self, device: str) -> None:
        self.device = device

    @property
    def is_cuda(self) -> bool:
        return self.device == "cuda"

    def either(self, *, cpu: Any, cuda: Any) -> Any:
        return cuda if self.device == "cuda" else cpu

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, torch.__version__.split(".")[:2]))

    @property
    def default_dtype(self) -> torch.dtype:
        return torch.get_default_dtype()

    @property
    def capability(self) -> tuple[int, int] | None:
        return torch.cuda.get_device_capability() if torch.cuda.is_initialized() else None

    @property
    def fft(self) -> FFT:
        return FFT.CUFFT if self.device == "cuda" else FFT.MKL if compat.has_mkl else FFT.POCKETFFT

    @property
    def linalg(self) -> Linalg:
        is_magma = compat.preferred_linalg_library() == compat.MAGMA
        return Linalg.LAPACK if self.device == "cpu" else Linalg.MAGMA if is_magma else Linalg.CUSOLVER

    @property
    def onednn(self) -> bool:
        return bool(compat.has_onednn and compat.is_onednn_enabled())

    @property
    def nnpack(self) -> bool:
        return bool(compat.is_nnpack_enabled())

    @property
    def cudnn(self) -> bool:
        return bool(compat.is_cudnn_enabled())

    @property
    def has_threads(self) -> bool:
        return torch.get_num_threads() > 1


def allocated(result: Any, device: torch.device, as_before: Callable[[], Any]) -> Any:
    if isinstance(result, Spec):
        x = torch.empty_strided(result.sizes, result.strides, dtype=result.dtype, device=device)
        compat.set_conj(x, result.conj)
        return x
    if isinstance(result, View):
        return result.base.as_strided(result.sizes, result.strides, result.offset)
    if isinstance(result, OnHostUnlessTraced):
        return allocated(result.spec, torch.device("cpu"), as_before)
    if isinstance(result, Defer):
        return as_before()
    if isinstance(result, AsStock):
        return as_before()
    if isinstance(result, AfterStock):
        return allocated(result.correct(as_before()), device, as_before)
    if isinstance(result, Through):
        namespace, name, overload = result.op.split(".")
        op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
        return allocated(result.then(op(*result.args)), device, as_before)
    if type(result) in (tuple, list):
        return type(result)(allocated(each, device, as_before) for each in result)
    return result


def register(op: Any, **rules: Callable[..., Any]) -> None:
    """As `register_op_impl` does in fake_impls.py. Other devices, layouts and dtypes keep the present fake."""
    present = compat.op_implementations.get(op, lambda *args, **kwargs: NotImplemented)
    decomposition = None if op in compat.meta_table else compat.decomposition_table.get(op)

    def fake(fake_mode: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        def as_before() -> Any:
            compat.op_implementations[op] = present
            try:
                return (decomposition or op)(*args, **kwargs)
            finally:
                compat.op_implementations[op] = fake

        tensors = [x for x in compat.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
        rest = [kwargs.get(each.name, default_of(each)) for each in compat.schema_of(op).arguments[len(args) :]]
        with fake_mode:
            if device.type not in rules or any(x.layout != torch.strided or x.dtype not in MODELLED for x in tensors):
                return as_before()
            try:
                return allocated(rules[device.type](Target(device.type), *args, *rest), device, as_before)
            except Exception as error:
                if type(error).__name__ == "Undecided" or hasattr(error, "is_unchecked"):
                    return as_before()
                raise

    compat.op_implementations[op] = fake
    compat.meta_table.setdefault(op, decomposition)  # The fake mode then no longer prefers the decomposition.
    compat.FakeTensorMode.cache_clear()
