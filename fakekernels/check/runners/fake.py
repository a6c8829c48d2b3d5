"""Runs a call on fake tensors, built from metadata alone."""

from __future__ import annotations

import contextlib
import dis
import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from fakekernels.check.model.calls import Call, Describer, Outcome, TensorMeta, leaves
from fakekernels.check.model.cases import storages_of
from fakekernels.check.runners.effects import raising_line
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.sizes import SizeReader
from fakekernels.compat import (
    ConstantSource,
    DimDynamic,
    FakeTensorMode,
    ShapeEnv,
    StatelessSymbolicContext,
    aot_function,
    disable_current_modes,
    enable_python_dispatcher,
    set_conj,
    set_neg,
    wrap_meta,
)
from fakekernels.dispatch.caller import current_caller
from fakekernels.dispatch.plan import plan_of
from fakekernels.dispatch.resolve import Waived, resolve
from fakekernels.dispatch.standing import directly
from fakekernels.kernels.catalogue import all_rules
from fakekernels.layouts.symbolic import is_unbacked
from fakekernels.schemas import is_custom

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
    symbols: list[Any] = [size for tensor in inputs for size in tensor.shape if type(size) is not int]
    try:
        with mode, enable_python_dispatcher() if dynamic else contextlib.nullcontext():
            result = directly(kernel or call.overload, *args, **kwargs)
    except Exception as error:
        if not is_custom(call.op):
            return Outcome.of_error(error)
        return Outcome.of_error(error)._replace(is_deliberate=_is_deliberate(error), raised_at=raising_line(error))
    finally:
        sizes.shape_env.pending_fresh_unbacked_symbols.clear()
    sizes.learn(list(leaves(result)), real)
    outcome = describer.outcome(inputs, result)
    if not is_custom(call.op):
        return outcome
    pinned = frozenset(size.node.hint for size in symbols if size.node.expr.is_number)
    shapes = enumerate(getattr(each, "shape", ()) for each in leaves(result))
    unbacked = frozenset((at, dim) for at, shape in shapes for dim, size in enumerate(shape) if is_unbacked(size))
    numbers = tuple(map(sizes.number, leaves(result)))
    return outcome._replace(numbers=numbers, pinned=pinned, unbacked=unbacked, broken_bound=sizes.breach())


def rule_refuses(call: Call) -> bool:
    """Whether or not the refusal would bind the caller."""
    mode, caller = _static_mode(False), current_caller()._replace(is_stand_in=True)
    args, kwargs = call.bind(make_fakes(mode, call.tensors))
    with mode, contextlib.suppress(Exception):
        return isinstance(resolve(plan_of(call.op), caller, args, kwargs), Waived)
    return False


@functools.cache
def warm_up() -> None:
    """Torch imports much on a first symbolic call and a first trace. Each forked worker would do so anew."""
    all_rules()
    with disable_current_modes(), quietly():
        aot_function(lambda x: x.sin() + x, lambda graph, inputs: graph, dynamic=True)(torch.ones(2, device="cpu"))


def _is_deliberate(error: Exception) -> bool:
    """Whether a `raise`, an `assert` or `torch._check` in the fake raised it, and not an operator that it calls."""
    frames, last = 0, error.__traceback__
    while last is not None and last.tb_next is not None:
        frames += last.tb_frame.f_code.co_name == "__torch_dispatch__"
        last = last.tb_next
    return (
        last is not None and frames < 2 and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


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
