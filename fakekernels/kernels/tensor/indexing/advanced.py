"""Reading and writing by index tensors and masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels.layouts.iterator import expanded_strides
from fakekernels.layouts.symbolic import Int, Ints, any_unbacked, hint, hints, is_empty, is_identical
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_dtype,
    require_expandable,
    require_fits,
    require_indexable,
    require_min_ndim,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INDICES
from fakekernels.rules.elementwise import iterate
from fakekernels.rules.forms import Out
from fakekernels.rules.results import (
    AfterStock,
    AsStock,
    Defer,
    Spec,
    Through,
    converted,
    like,
    made_contiguous,
    new,
    spec_of,
)
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "TensorAdvancedIndexing.cpp", CPU | CUDA)

_Indices = Sequence[Tensor | None]
_MASKS = frozenset({torch.bool, torch.uint8})


class _Selection(NamedTuple):
    """What advanced indexing takes from a tensor: the dims before, those the indices give, and the dims after."""

    before: list[int]
    indices: list[Spec]
    sizes: list[Int]
    after: list[int]

    def result_sizes(self, x: Tensor) -> list[Int]:
        return [*(x.shape[dim] for dim in self.before), *self.sizes, *(x.shape[dim] for dim in self.after)]


def _select(x: Tensor, indices: _Indices, mask_count: Int, *, checks_range: bool = True) -> _Selection:
    """A mask stands for one index for each of its dims, all of length `mask_count`."""
    by_dim: list[Spec | None] = []
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            if index is not None:
                require_dtype(index, INDICES | _MASKS, "an index", IndexError)
            by_dim.append(None if index is None else spec_of(index))
        else:
            require_sizes(index, x.shape[len(by_dim) : len(by_dim) + index.ndim], "the mask", IndexError)
            by_dim += [new([mask_count], torch.int64)] * index.ndim
    require(len(by_dim) <= x.ndim, lambda: f"{len(by_dim)} indices are too many for {shape(x)}", IndexError)
    indexed = [dim for dim, index in enumerate(by_dim) if index is not None]
    given = [index for index in by_dim if index is not None]
    require(bool(given), lambda: "needs at least one index")
    sizes = broadcast(*(index.sizes for index in given), error=IndexError)
    if checks_range and not is_identical(mask_count, 1):
        require_indexable([x.shape[dim] for dim in indexed], sizes, IndexError)
    others = [dim for dim in range(x.ndim) if dim not in indexed]
    split = indexed[0] if indexed[-1] - indexed[0] == len(indexed) - 1 else 0  # Scattered dims move to the front.
    return _Selection(others[:split], given, sizes, others[split:])


def _has_mask(indices: _Indices) -> bool:
    return any(index is not None and index.dtype in _MASKS for index in indices)


@kernel("index.Tensor", out=Out(apart=True), reads_cpu_tensors=True)
def index(on: Target, self: Tensor, indices: _Indices) -> Spec | Through | AsStock | AfterStock:
    if _has_mask(indices):
        if any(each is not None and each.dtype == torch.uint8 for each in indices):  # Stock takes only bool masks.
            masks = [each.bool() if each is not None and each.dtype == torch.uint8 else each for each in indices]
            return Through("aten.index.Tensor", (self, masks))
        selection = _select(self, indices, 1)
        counted = -1 - len(selection.after)
        if not is_empty(self.shape):
            return AsStock()
        return AfterStock(lambda stock: _indexed(on, self, _select(self, indices, stock.shape[counted])))
    return _indexed(on, self, _select(self, indices, 0))


def _indexed(on: Target, x: Tensor, selection: _Selection) -> Spec:
    before, given, middle, after = selection
    strides = [*(x.stride(dim) for dim in before), *[0] * len(middle), *(x.stride(dim) for dim in after)]
    operands = []
    padded = [*[1] * len(before), *middle, *[1] * len(after)]
    for each in given:
        expanded = converted(Spec(middle, expanded_strides(each.sizes, each.strides, middle), each.dtype), torch.int64)
        reshaped = None if any_unbacked(*middle) else view_strides(middle, expanded.strides, padded)
        operands.append(
            Spec(padded, reshaped or [*[0] * len(before), *expanded.strides, *[0] * len(after)], torch.int64)
        )
    if on.is_cuda and any(hints(each.strides) != hints(operands[0].strides) for each in operands[1:]):
        operands = list(map(made_contiguous, operands))  # Its kernel steps through all indices alike.
    return iterate([Spec(selection.result_sizes(x), strides, x.dtype), *operands], x.dtype)


@kernel("index_put", "_index_put_impl", "_unsafe_index_put", reads_cpu_tensors=True)
def index_put(
    on: Target, self: Tensor, indices: _Indices, values: Tensor, accumulate: bool, unsafe: bool = False
) -> Spec | Defer:
    if values.ndim and values.device != self.device:
        return Defer("the values lie on another device")
    given = [each for each in indices if each is not None]
    masks = [each for each in given if each.dtype in _MASKS]
    if not masks or any(is_empty(each.shape) for each in masks):
        selection = _select(self, indices, 0, checks_range=not (on.is_cuda and accumulate))
        require_expandable(values.shape, selection.result_sizes(self), "values")
    elif len(given) == 1 and given[0].ndim == 0:
        # It gives no index for the kernel to follow, so only the shortcut through masked_fill works.
        require_min_ndim(self, len(indices), error=IndexError)
        if accumulate or any(hint(size) != 1 for size in values.shape):
            require(is_empty(self.shape), lambda: "a mask without dims takes one value, and cannot accumulate")
            require_expandable(values.shape, self.shape, "values")
    elif all(each.ndim for each in masks):
        selection = _select(self, indices, 1)
        sizes, counted = selection.result_sizes(self), -1 - len(selection.after)
        if values.ndim >= -counted and is_identical(sizes[counted], 1):  # Data decides how many the mask selects.
            sizes[counted] = values.shape[counted]
        require_expandable(values.shape, sizes, "values")
    is_mixed = on.is_cuda and accumulate and values.dtype != self.dtype
    if is_mixed and (masks or any(is_empty(each.shape) for each in given)):
        return Defer("the kernel compares the dtypes only if anything is selected")
    require_same_dtype(self, values)
    return like(self)


def require_filler(value: Any, dtype: torch.dtype) -> None:
    if isinstance(value, Tensor):
        require_ndim(value, [0], "value")
    else:
        require_fits(value, dtype)


@kernel("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(on: Target, self: Tensor, mask: Tensor, value: Any) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_filler(value, self.dtype)
    if isinstance(value, Tensor) and value.is_complex():
        with unchecked():  # Its imaginary part decides.
            require(self.is_complex(), lambda: f"a complex value may not fit {self.dtype}")
    return new(broadcast(self.shape, mask.shape), self.dtype)


@kernel("masked_scatter")
def masked_scatter(on: Target, self: Tensor, mask: Tensor, source: Tensor) -> Spec:
    require_dtype(mask, BOOL, "mask")
    require_same_dtype(self, source)
    return new(broadcast(self.shape, mask.shape), self.dtype)


@kernel("masked_scatter_backward")
def masked_scatter_backward(on: Target, grad_output: Tensor, mask: Tensor, sizes: Ints) -> AsStock:
    require_dtype(mask, BOOL, "mask")
    broadcast(grad_output.shape, mask.shape)
    return AsStock()


@kernel("_unsafe_masked_index")
def unsafe_masked_index(on: Target, self: Tensor, mask: Tensor, indices: _Indices, fill: Any) -> Through | AsStock:
    require_fits(fill, self.dtype)
    return _with_bool_mask("aten._unsafe_masked_index.default", self, mask, indices, fill)


@kernel("_unsafe_masked_index_put_accumulate")
def unsafe_masked_index_put_accumulate(
    on: Target, self: Tensor, mask: Tensor, indices: _Indices, values: Tensor
) -> Spec | Through | AsStock:
    if any_unbacked(*self.shape):  # Stock asks whether it is empty, and gives a copy either way.
        return like(self)
    if not (is_empty(self.shape) or _has_mask(indices)) and any(each is not None for each in indices):
        selected = _select(self, indices, 1, checks_range=False).result_sizes(self)
        require_expandable(broadcast(values.shape, mask.shape), selected, "values")
        if values.dtype != torch.bool and not (on.is_cuda and is_empty(selected)):  # A masked bool is made a number.
            require_same_dtype(self, values)
    return _with_bool_mask("aten._unsafe_masked_index_put_accumulate.default", self, mask, indices, values)


def _with_bool_mask(op: str, x: Tensor, mask: Tensor, *others: Any) -> Through | AsStock:
    """The kernel negates the mask, and so takes any dtype. Stock takes only bool."""
    return AsStock() if mask.dtype == torch.bool else Through(op, (x, mask.bool(), *others))
