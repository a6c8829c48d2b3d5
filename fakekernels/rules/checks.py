"""Argument checks that many rules share. Dispatch puts the operator's name before each message."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import is_alias_of
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Bool, is_known, note_check
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    equals,
    has_elements,
    hint,
    hints,
    implies,
    is_identical,
    is_not_negative,
    is_unbacked,
    product,
    with_size,
)
from fakekernels.rules.dtypes import HALVES
from fakekernels.rules.results import Spec, is_expanded, spec_of
from fakekernels.target import Target

Error = type[Exception]
Message = Callable[[], str]


def require(condition: Bool, message: Message, error: Error = RuntimeError) -> None:
    """A check that eager makes. Generated code makes none, so a symbolic condition must hold at other sizes too."""
    if not isinstance(condition, torch.SymBool):
        if condition:
            return
        raise error(message())
    if is_known(torch.sym_not(condition)) if is_unbacked(condition) else not condition.node.hint:
        refusal = error(message())
        refusal.failed_condition = condition  # type: ignore[attr-defined]
        raise refusal
    note_check(condition)


def limit_of_device(refusal: Exception) -> Exception:
    """Marks a refusal that the kernel of another device may not make. An exported program may run there."""
    refusal.is_limit_of_device = True  # type: ignore[attr-defined]
    return refusal


def require_of_device(condition: Bool, message: Message, error: Error = RuntimeError) -> None:
    try:
        require(condition, message, error)
    except error as refusal:
        raise limit_of_device(refusal) from None


@contextmanager
def unchecked(when: bool = True) -> Iterator[None]:
    """Around checks that the kernel does not make, or not always: it trusts its wrapper, or its forward.

    A check that is not eager's own is no refusal, so stock answers a call that fails one.
    """
    try:
        yield
    except (RuntimeError, IndexError) as refusal:
        if when:
            refusal.is_unchecked = True  # type: ignore[union-attr]
        raise


def require_ndim(x: Tensor, allowed: Collection[int], name: str = "input", error: Error = RuntimeError) -> None:
    require(x.ndim in allowed, lambda: f"{name} needs {' or '.join(map(str, allowed))} dims, got {shape(x)}", error)


def require_min_ndim(x: Tensor, least: int, name: str = "input", error: Error = RuntimeError) -> None:
    require(x.ndim >= least, lambda: f"{name} needs at least {least} dims, got {shape(x)}", error)


def require_sizes(x: Tensor, sizes: Ints, name: str, error: Error = RuntimeError) -> None:
    require(all_same(x.shape, sizes), lambda: f"{name} needs sizes {list(sizes)}, got {shape(x)}", error)


def require_numel(x: Tensor | Spec | None, count: Int, name: str, error: Error = RuntimeError) -> None:
    if x is not None and not is_identical(actual := product(spec_of(x).sizes), count):
        require(actual == count, lambda: f"{name} needs {count} elements, got {actual}", error)


def require_length(values: Sequence[Any], allowed: Collection[int], name: str, error: Error = RuntimeError) -> None:
    lengths = " or ".join(map(str, allowed))
    require(len(values) in allowed, lambda: f"{name} needs {lengths} values, got {list(values)}", error)


def require_dtype(x: Any, allowed: Collection[torch.dtype], name: str = "input", error: Error = RuntimeError) -> None:
    dtype = getattr(x, "dtype", x)
    if dtype not in allowed:
        names = ", ".join(sorted(str(each).removeprefix("torch.") for each in allowed))
        raise limit_of_device(error(f"{name} needs a dtype among {names}; got {dtype}"))


def require_kernel_for(x: Any, built_for: Collection[torch.dtype]) -> None:
    """The refusal of a C++ dispatch macro."""
    require_dtype(x, built_for, "the kernel", NotImplementedError)


def require_same_dtype(first: Any, *others: Tensor | None, error: Error = RuntimeError) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise limit_of_device(error(f"tensors need the same dtype, got {first.dtype} and {other.dtype}"))


def shape(x: Tensor) -> str:
    return f"sizes {list(x.shape)}"


def wrap_dim(dim: int, ndim: int) -> int:
    """A dim counted from the front. A tensor without dims counts as having one."""
    count = max(ndim, 1)
    require(-count <= dim < count, lambda: f"dim must lie in [{-count}, {count - 1}], got {dim}", IndexError)
    return dim % count


def wrap_dims(dims: Sequence[int], ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in dims]
    require(len(set(wrapped)) == len(wrapped), lambda: f"dims must differ from each other, got {list(dims)}")
    return wrapped


def broadcast(*all_sizes: Ints, error: Error = RuntimeError) -> list[Int]:
    longest: Ints = max(all_sizes, key=len)
    result = list(longest)
    for sizes in all_sizes:
        for dim, size in enumerate(sizes, len(result) - len(sizes)):
            known = result[dim]
            if size is known or is_identical(size, known) or equals(size, 1):
                continue
            if equals(known, 1):
                result[dim] = size
                continue
            require(size == known, lambda: f"sizes {[list(each) for each in all_sizes]} do not broadcast", error)
            if type(size) is int or is_unbacked(known):
                result[dim] = size
    return result


def require_expandable(sizes: Ints, target: Ints, name: str) -> None:
    def message() -> str:
        return f"{name} of sizes {list(sizes)} cannot be broadcast to {list(target)}"

    require(len(sizes) <= len(target), message)
    for size, wanted in zip(reversed(sizes), reversed(target), strict=False):
        if not is_identical(size, wanted) and not is_identical(size, 1):
            require(size == wanted if is_known(size != 1) else (size == wanted) | (size == 1), message)


def require_indexable(sizes: Ints, index_sizes: Ints, error: Error = RuntimeError) -> None:
    """Whatever an index holds, it is out of range for a dim of size 0."""
    if (is_filled := has_elements(sizes)) is not True:
        require(implies(has_elements(index_sizes), is_filled), lambda: f"cannot index into sizes {list(sizes)}", error)


def require_selectable(on: Target, x: Tensor, dim: int, index: Tensor) -> None:
    """CUDA's host code refuses an empty dim only for more than 16 indices. For fewer, the device asserts."""
    if not on.is_cuda:
        require_indexable([x.shape[dim]], index.shape)
    elif hint(index.numel()) > 16:
        require_indexable([x.shape[dim]], with_size(x.shape, dim, index.numel()))


def require_grid(sizes: Ints) -> None:
    """For a CUDA kernel that is launched even with nothing to do, which fails."""
    require_of_device(has_elements(sizes), lambda: f"cannot launch a kernel over sizes {list(sizes)}")


def require_launchable(on: Target, sizes: Ints) -> None:
    if on.is_cuda:
        require_grid(sizes)


def require_writable(x: Tensor) -> None:
    """No element of a tensor that is written to may stand for several."""
    require(not is_expanded(x), lambda: f"cannot write to an expanded tensor, with {shape(x)} and strides {x.stride()}")


def require_apart(written: Tensor, *inputs: Any, may_coincide: bool = False, grown_to: Ints | None = None) -> None:
    """Eager refuses the overlaps that it can prove: those between dense tensors."""
    for other in inputs:
        if not isinstance(other, Tensor) or (other is written and may_coincide):
            continue
        require(other is not written, lambda: "the tensor written to is also an input; clone it")
        shares_memory = is_alias_of(written, other)
        if not shares_memory or not (spans := _dense_spans(written, other)):
            continue
        (start, end), (other_start, other_end) = spans
        if grown_to is not None:
            end = start + hint(product(grown_to)) * written.itemsize
        coincide = spans[0] == spans[1] and hints(written.stride()) == hints(other.stride())
        is_allowed = (coincide and may_coincide) or start >= other_end or other_start >= end
        require(is_allowed, lambda: "the tensor written to shares memory with an input; clone one of them")


def _dense_spans(*tensors: Tensor) -> list[tuple[int, int]] | None:
    spans = []
    for x in tensors:
        if is_unbacked(x.numel()) or is_unbacked(x.storage_offset()):
            return None
        if not hint(x.numel()) or not dense.is_dense(x.shape, x.stride()):
            return None
        start = hint(x.storage_offset()) * x.itemsize
        spans.append((start, start + hint(x.numel()) * x.itemsize))
    return spans


def fits(value: Any, dtype: torch.dtype) -> bool:
    """Whether C++ converts a Scalar to `dtype` without reporting overflow."""
    if isinstance(value, (bool, torch.SymInt, torch.SymFloat, torch.SymBool)) or dtype == torch.bool:
        return True
    if isinstance(value, complex):
        return (dtype.is_complex or value.imag == 0) and fits(value.real, dtype) and fits(value.imag, dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    limits = torch.iinfo(dtype)
    if isinstance(value, float):
        return float(limits.min) <= value <= float(limits.max)
    # A negative int wraps round in an unsigned dtype.
    return bool((limits.min or -limits.max) <= value <= limits.max)


def require_fits(value: Any, dtype: torch.dtype, name: str = "value") -> None:
    require(fits(value, dtype), lambda: f"{name} {value} cannot be converted to {dtype} without overflow")


def require_all_fit(values: Iterable[Any], dtype: torch.dtype) -> None:
    for value in values:
        require_fits(value, dtype)


def require_fill(on: Target, value: Any, dtype: torch.dtype, sizes: Ints) -> None:
    """The CPU fills a single half element by a shortcut, which lets the value overflow to infinity."""
    is_single = dtype in HALVES and not on.is_cuda and all(hint(size) == 1 for size in sizes)
    require_fits(value, torch.float64 if is_single else dtype)


def require_choice(value: Any, choices: Sequence[Any], name: str) -> None:
    require(value in choices, lambda: f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def require_lengths_not_negative(sizes: Ints) -> None:
    for size in sizes:
        require(is_not_negative(size), lambda: f"sizes cannot be negative, got {list(sizes)}")
