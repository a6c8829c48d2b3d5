"""Runs a call on fake tensors, built from metadata alone."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from fakekernels.check.model.calls import Call, Describer, Outcome, TensorMeta, leaves
from fakekernels.check.model.cases import storages_of
from fakekernels.compat import (
    ConstantSource,
    DimDynamic,
    FakeTensorMode,
    ShapeEnv,
    StatelessSymbolicContext,
    enable_python_dispatcher,
    set_conj,
    set_neg,
    wrap_meta,
)

_per_thread = threading.local()


def new_mode(cached: bool = False) -> FakeTensorMode:
    # Without a fake, torch would otherwise run the real kernel on zeros and hide the gap.
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False)
    with contextlib.suppress(AttributeError):  # The C++ mode has no cache.
        mode.cache_enabled = cached
    return mode


def run_fake(call: Call, real: Outcome, *, dynamic: bool = False, cached: bool = False, kernel: Any = None) -> Outcome:
    """The fake kernel's outcome. Sizes that depend on data take their values from `real`.

    A dynamic run has symbolic sizes and goes through the Python dispatcher, as torch.compile does.
    A static one uses the dispatch cache if `cached`. `kernel` stands in for the operator.
    """
    mode = new_mode() if dynamic else _static_mode(cached)
    inputs = make_fakes(mode, call.tensors, dynamic)
    sizes = SizeReader(mode)
    describer = Describer(sizes.concrete)
    for tensor in inputs:
        describer(tensor)
    args, kwargs = call.bind(inputs)
    try:
        with mode, enable_python_dispatcher() if dynamic else contextlib.nullcontext():
            result = (kernel or call.overload)(*args, **kwargs)
    except Exception as error:
        return Outcome.of_error(error)
    finally:
        sizes.shape_env.pending_fresh_unbacked_symbols.clear()
    sizes.learn(list(leaves(result)), real.outputs)
    return describer.outcome(inputs, result)


def _static_mode(cached: bool) -> FakeTensorMode:
    """Making a mode costs more than most calls, so one is reused until it has gathered symbols."""
    modes = vars(_per_thread)
    if (mode := modes.get(str(cached))) is None or mode.shape_env.var_to_range:
        mode = modes[str(cached)] = new_mode(cached)
    return mode


def make_fakes(mode: FakeTensorMode, metas: Sequence[TensorMeta], dynamic: bool = False) -> list[torch.Tensor]:
    memory = {number: torch.UntypedStorage(nbytes, device="meta") for number, (nbytes, _) in storages_of(metas).items()}
    owners = [meta.storage for meta in metas]
    fakes = []
    for index, meta in enumerate(metas):
        tensor = torch.empty(0, dtype=meta.dtype, device="meta")
        tensor.set_(memory[meta.storage], meta.offset, meta.sizes, meta.strides)
        if dynamic:
            keeps_storage = meta.capacity > 0 or owners.count(meta.storage) > 1
            tensor = _with_symbolic_sizes(mode, tensor, f"x{index}", keeps_storage)
        set_conj(tensor, meta.conj)
        set_neg(tensor, meta.neg)
        fakes.append(wrap_meta(mode, tensor, torch.device(meta.device)))
    return fakes


def _with_symbolic_sizes(mode: Any, tensor: torch.Tensor, name: str, keeps_storage: bool) -> torch.Tensor:
    context: Any = StatelessSymbolicContext(dynamic_sizes=[DimDynamic.DUCK] * tensor.ndim)
    sizes, strides, offset = mode.shape_env.create_symbolic_sizes_strides_storage_offset(
        tensor, ConstantSource(name), symbolic_context=context
    )
    with mode.shape_env.suppress_guards():
        symbolic = torch.empty_strided(sizes, strides, dtype=tensor.dtype, device="meta")
        if keeps_storage or tensor.storage_offset():
            storage = (tensor if keeps_storage else symbolic).untyped_storage()
            symbolic.set_(storage, offset, sizes, strides)
    return symbolic


class SizeReader:
    """Turns symbolic sizes into the numbers they stand for, without guarding: at the example, or at `values`."""

    UNKNOWN = -1

    def __init__(self, mode: Any, values: dict[Any, Any] | None = None) -> None:
        self.shape_env = mode.shape_env
        self._is_example = values is None
        self._values = dict(values or {})

    def learn(self, fakes: Sequence[Any], reals: Sequence[Any]) -> None:
        for fake, real in zip(fakes, reals, strict=False):
            if isinstance(fake, torch.Tensor) and isinstance(real, TensorMeta) and not fake.is_nested:
                for size, actual in zip(fake.shape, real.sizes, strict=False):
                    if isinstance(size, torch.SymInt) and size.node.hint is None and size.node.expr.is_Symbol:
                        self._values.setdefault(size.node.expr, sympy.Integer(actual))

    def concrete(self, size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return size
        if self._is_example and size.node.hint is not None:
            return int(size.node.hint)
        try:
            value = sympy.sympify(size.node.expr.xreplace({**self.shape_env.backed_var_to_val, **self._values}))
        except (ZeroDivisionError, AssertionError):  # Torch's remainder takes no negative numbers.
            return self.UNKNOWN
        return int(value) if value.is_number else self.UNKNOWN
