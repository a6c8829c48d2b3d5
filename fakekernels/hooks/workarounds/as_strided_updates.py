"""`as_strided` reads memory, but functionalization replaces an updated tensor with one in new memory of its own layout.

Nor does a trace check that the storage is large enough. The graph breaks at such a call, or fails where it may not.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from fakekernels import compat
from fakekernels.dispatch.caller import current_caller
from fakekernels.hooks.conform import orders
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook
from fakekernels.layouts.dense import is_dense, reach
from fakekernels.layouts.symbolic import any_unbacked, examples


def install(choice: Choice, edits: Edits) -> None:
    stock = compat.current("functionalize")

    @functools.wraps(stock)
    def functionalize(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_ours = func is torch.ops.aten.as_strided.default and type(args[0]) is compat.FunctionalTensor
        if is_ours and compat.current_backward() == -1 and (reason := _misreading(*args, **(kwargs or {}))):
            error = compat.UnsupportedOperatorException(func)  # At which Dynamo breaks the graph.
            error.args = (f"as_strided cannot be traced here: {reason} (FAKEKERNELS_SKIP={HOOK.name} lets it be)",)
            raise error
        return stock(mode, func, types, args, kwargs)

    edits.replace("functionalize", functionalize)


def _misreading(x: Any, size: Any, stride: Any, storage_offset: Any = None) -> str:
    with compat.disable_functional_mode():
        value = x.from_functional()
    offset = value.storage_offset() if storage_offset is None else storage_offset
    capacity = value.untyped_storage().nbytes()
    if any_unbacked(*x.shape, *x.stride(), *size, *stride, offset, capacity) or 0 in examples(size):
        return ""
    if compat.is_updated(x.elem):
        base = x if (base := compat.base_of(x)) is None else base
        is_moved = storage_offset is not None and examples([x.storage_offset()]) != examples([value.storage_offset()])
        is_relaid = not orders.address_alike(*map(examples, (x.shape, x.stride(), value.stride())))
        if is_moved or is_relaid or not is_dense(examples(base.shape), examples(base.stride())):
            return "its operand has been updated in place, and the trace holds the new values in another layout"
    if not (caller := current_caller()).is_torch_compile:  # The fakes of a loaded program have the least storage.
        return ""
    fits = (offset + reach(size, stride)) * value.itemsize <= capacity
    if isinstance(fits, torch.SymBool):
        follows_sizes = isinstance(capacity, torch.SymInt) or not compat.has_symbolic_sizes(value)
        fits = bool(fits) if follows_sizes and caller.may_guard(fits.node.shape_env) else fits.node.hint
    return "" if fits else "it reads beyond the storage"


def repro() -> None:
    def read(x: torch.Tensor) -> torch.Tensor:
        return x.add_(1).as_strided((6,), (1,)) + 0

    eager, compiled = (torch.arange(24.0).view(4, 6)[:, ::2] for _ in range(2))
    torch.testing.assert_close(torch.compile(read, backend="aot_eager")(compiled), read(eager))


HOOK = Hook(
    "as_strided_updates",
    WORKAROUND,
    install,
    edits="FunctionalTensorMode.__torch_dispatch__",
    why="as_strided silently reads other memory after an update of a tensor with gaps, or beyond the storage.",
    waits_for=compat.SYMBOLIC_SHAPES,
    repro=repro,
)
