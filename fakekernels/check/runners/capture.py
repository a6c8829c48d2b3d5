"""Collects the operator calls that a piece of code makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fakekernels.check.model.calls import Describer, device_of
from fakekernels.check.model.cases import Case, Values, describe_call, tensors_in
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import NOT_PLAIN
from fakekernels.compat import (
    DispatchKey,
    OpOverload,
    SetExcludeDispatchKeyGuard,
    TorchDispatchMode,
    disable_current_modes,
)


@contextmanager
def lazy_bits_honoured() -> Iterator[None]:
    """A dispatch mode switches these keys off, and kernels that use `conj()` inside then compute wrong values."""
    with (
        SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, False),
        SetExcludeDispatchKeyGuard(DispatchKey.Negative, False),
    ):
        yield


class Capture(TorchDispatchMode):
    """Keeps each distinct call, with its inputs' values from before it ran."""

    def __init__(self, origin: str, wanted: Callable[[str], bool] = lambda op: True) -> None:
        super().__init__()
        self.origin = origin
        self.wanted = wanted
        self.cases: dict[str, Case] = {}
        self.tally = Tally()  # Of the calls that cannot be kept.

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with lazy_bits_honoured():
            if self.wanted(str(func)):
                self._keep(func, args, kwargs)
            return func(*args, **kwargs)

    def _keep(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        call = describe_call(func, args, kwargs, Describer())
        if call is None:
            self.tally.count(NOT_PLAIN, str(func), device_of((args, kwargs)))
        elif (key := repr(call)) not in self.cases:
            self.cases[key] = Case(call, tuple(map(Values.of, tensors_in((args, kwargs)))), self.origin)


def run_backward(result: Any, inputs: Any) -> None:
    """Differentiate `result` with respect to the inputs that require grad, leaving their `.grad` alone."""
    outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad and tensor.layout == torch.strided]
    sources = [tensor for tensor in tensors_in(inputs) if tensor.requires_grad]
    if outputs and sources:
        with disable_current_modes():
            seeds = [torch.randn(output.shape, dtype=output.dtype, device=output.device) for output in outputs]
        torch.autograd.grad(outputs, sources, seeds, allow_unused=True)
