"""What a rule returns: descriptions of tensors, which dispatch turns into fakes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.layouts import dense, iterator
from fakekernels.layouts.symbolic import Int, Ints, hints
from fakekernels.schemas import find_overload

Maybe = Tensor | None


class Spec(NamedTuple):
    """A tensor in new memory."""

    sizes: Ints
    strides: Ints
    dtype: torch.dtype
    conj: bool = False
    neg: bool = False


class View(NamedTuple):
    """A tensor in the memory of an argument, with its dtype and bits."""

    base: Tensor
    sizes: Ints
    strides: Ints
    offset: Int


class Sparse(NamedTuple):
    """A coalesced tensor in the COO layout. How many entries it stores is decided when they are asked for."""

    sizes: Ints
    dtype: torch.dtype
    sparse_dim: int


class OnHostUnlessTraced(NamedTuple):
    """A tensor that the kernel puts on the CPU, but on its own device while a CUDA graph is being captured.

    A trace may be run under capture, and Inductor captures none that holds a CPU tensor.
    """

    spec: Spec


class Placed(NamedTuple):
    """A result on a device of its own."""

    spec: Spec
    device: torch.device


class Resized(NamedTuple):
    """An argument whose metadata the call changes."""

    tensor: Tensor
    spec: Spec


class WithEffects(NamedTuple):
    """A result, beside the arguments that were resized but not returned."""

    result: Any
    resized: list[Any]
    breaks_graph: bool = False  # Compiled code cannot resize its inputs, so the call must run eagerly there.


@dataclass(frozen=True)
class Defer:
    """The call goes on through torch, as if its overload had no rule."""

    reason: str


@dataclass(frozen=True)
class AsStock:
    """Stock's fake of the functional overload is right for this call. The out= and in-place forms derive from it."""


@dataclass(frozen=True)
class AfterStock:
    """What `correct` makes of stock's result for the functional overload."""

    correct: Callable[[Any], Any]


@dataclass(frozen=True)
class Through:
    """The real kernel calls another overload. The result is what `then` makes of that one's."""

    op: str
    args: tuple[Any, ...]
    then: Callable[[Any], Any] = lambda result: result


def new(sizes: Ints, dtype: torch.dtype) -> Spec:
    return Spec(sizes, dense.row_major(sizes), dtype)


def nothing(dtype: torch.dtype) -> Spec:
    """An output that is switched off."""
    return Spec((0,), (1,), dtype)


def matrices(sizes: Ints, dtype: torch.dtype) -> Spec:
    return Spec(sizes, dense.column_major(sizes), dtype)


def formatted(sizes: Ints, dtype: torch.dtype, memory_format: torch.memory_format) -> Spec:
    return Spec(sizes, dense.in_format(sizes, memory_format), dtype)


def spec_of(x: Tensor | Spec | View) -> Spec:
    if isinstance(x, Tensor):
        return Spec(x.shape, x.stride(), x.dtype)
    return x if isinstance(x, Spec) else Spec(x.sizes, x.strides, x.base.dtype)


def like(x: Tensor | Spec, dtype: torch.dtype | None = None) -> Spec:
    """As `empty_like` and `clone` lay it out."""
    x = spec_of(x)
    return Spec(x.sizes, iterator.preserved(x.sizes, x.strides), dtype or x.dtype)


def contiguous_like(x: Tensor, dtype: torch.dtype | None = None) -> Spec:
    return new(x.shape, dtype or x.dtype)


def suggested_format(x: Tensor | Spec) -> torch.memory_format:
    x = spec_of(x)
    return dense.suggested_format(x.sizes, x.strides)


def suggested_like(x: Tensor, sizes: Ints | None = None, dtype: torch.dtype | None = None) -> Spec:
    return formatted(x.shape if sizes is None else sizes, dtype or x.dtype, suggested_format(x))


def is_contiguous(x: Tensor | Spec, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    x = spec_of(x)
    return dense.is_in_format(x.sizes, x.strides, memory_format)


def is_expanded(x: Tensor) -> bool:
    sizes, strides = hints(x.shape), hints(x.stride())
    return 0 not in sizes and any(size > 1 and stride == 0 for size, stride in zip(sizes, strides, strict=True))


def made_contiguous(x: Tensor | Spec, memory_format: torch.memory_format = torch.contiguous_format) -> Spec:
    """`x.contiguous()`, which keeps the strides of size-1 dims when it has nothing to do."""
    x = spec_of(x)
    if is_contiguous(x, memory_format):
        return Spec(x.sizes, dense.copy_of_dense(x.sizes, x.strides), x.dtype)
    return formatted(x.sizes, x.dtype, memory_format)


def converted(x: Tensor | Spec, dtype: torch.dtype) -> Spec:
    """`x.to(dtype)`."""
    return spec_of(x) if x.dtype == dtype else like(x, dtype)


def masked(results: Sequence[Spec], wanted: Sequence[bool]) -> tuple[Spec | None, ...]:
    """The gradients that an `output_mask` asks for."""
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True))


def alias_of(x: Tensor) -> View:
    return View(x, x.shape, x.stride(), x.storage_offset())


def unbacked_size(op: str, *, most: Int = None, may_be_dropped: bool = False) -> Int:
    """A size of `op`'s result that depends on data. Raises torch's own exception where the fake mode allows none."""
    # torch.library.get_ctx() reads a global that other threads overwrite.
    mode = compat.get_dispatch_mode(compat.FAKE_MODE_KEY)
    size = compat.FakeImplCtx(mode, find_overload(op)).new_dynamic_size(max=most if type(most) is int else None)
    if may_be_dropped:
        mode.shape_env.ignorable_fresh_unbacked_symbols.append(size.node.expr)
    return size


def entry_count(op: str, x: Tensor) -> Int | None:
    """How many entries a sparse tensor stores: one symbol for its indices and values. None if the mode allows none.

    Or if no graph could keep stock's 0: outside a trace, optimisers and the like branch on the count.
    """
    mode = compat.get_dispatch_mode(compat.FAKE_MODE_KEY)
    if mode.shape_env is None or not mode.shape_env.allow_dynamic_output_shape_ops:
        return None
    is_traced = mode.shape_env.tracked_fakes is not None or compat.current("make_fx_tracer") is not None
    if not (is_traced or torch.compiler.is_compiling()):
        return None
    epoch, count = vars(x).get("fakekernels_entries", (None, None))
    if epoch != mode.epoch:  # Each retrace must make its own.
        count = unbacked_size(op, may_be_dropped=True)  # Torch itself asks for the entries, outside any graph.
        vars(x)["fakekernels_entries"] = mode.epoch, count
    return count
