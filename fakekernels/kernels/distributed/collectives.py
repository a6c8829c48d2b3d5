"""The collectives whose fakes stock has wrong. What they refuse depends on the backend, and is left to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels.layouts.symbolic import Ints, any_unbacked, hint, is_empty
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import require, shape
from fakekernels.rules.define import Family
from fakekernels.rules.results import AfterStock, Spec, contiguous_like, like, made_contiguous, spec_of
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "c10d/Functional.cpp", CPU | CUDA)


@kernel("_c10d_functional::all_reduce_coalesced", in_place=False)
def all_reduce_coalesced(
    on: Target, inputs: Sequence[Tensor], reduce_op: Any, group_name: Any, config: Any = None
) -> list[Spec]:
    return list(map(contiguous_like, inputs))


@kernel("_c10d_functional::broadcast", in_place=False)
def broadcast(on: Target, input: Tensor, src: int, group_name: Any) -> Spec:
    return contiguous_like(input)


@kernel("_c10d_functional::wait_tensor")
def wait_tensor(on: Target, tensor: Tensor) -> Spec:
    """The kernel returns its argument. The schema declares no alias, and functionalization rests on that."""
    return spec_of(tensor)


@kernel("_dtensor::shard_dim_alltoall")
def shard_dim_alltoall(on: Target, input: Tensor, gather_dim: int, shard_dim: int, group_name: Any) -> AfterStock:
    """The shares go outermost for the exchange, and then before `gather_dim`. Stock knows their number."""

    def correct(stock: Tensor) -> Tensor | Spec:
        if (
            any_unbacked(*input.shape)
            or is_empty(input.shape)
            or min(gather_dim, shard_dim) < 0
            or gather_dim == shard_dim
        ):
            return stock
        share, ranks = stock.shape[shard_dim], hint(stock.shape[gather_dim]) // hint(input.shape[gather_dim])
        require(input.shape[shard_dim] == share * ranks, lambda: f"cannot split {shape(input)} among {ranks} ranks")
        sizes = [*input.shape[:shard_dim], ranks, share, *input.shape[shard_dim + 1 :]]
        sent = _moved(_viewed(spec_of(input), sizes), shard_dim, 0)
        return _viewed(_moved(like(sent), 0, gather_dim), stock.shape)

    return AfterStock(correct)


def _viewed(x: Spec, sizes: Ints) -> Spec:
    return Spec(sizes, view_strides(x.sizes, x.strides, sizes) or (), x.dtype)


def _moved(x: Spec, source: int, destination: int) -> Spec:
    """`x.movedim(source, destination).contiguous()`."""
    order = [dim for dim in range(len(x.sizes)) if dim != source]
    order.insert(destination, source)
    return made_contiguous(Spec([x.sizes[dim] for dim in order], [x.strides[dim] for dim in order], x.dtype))
