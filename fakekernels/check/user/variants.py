"""The variants of a user's call. It may be a function's, so they need only its flat arguments, and no schema."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

import torch

from fakekernels.check.inputs.variants import FEWER_DIMS, laid_out, relaid, relaid_like, resized
from fakekernels.check.model.calls import TensorMeta

Leaves = Sequence[Any]  # With `TensorMeta` in place of each tensor.
Sizes = tuple[int, ...]

_LAYOUTS = ("permuted", "channels-last", "gapped", "expanded", "overlapping", "offset", "conjugated", "mixed", "mixed")
DATA = ("zeros", "ones", "negative values", "a repeated row", "random values")
_MOST_ORDERED_DIMS = 4
_MOST_VARIED = 6  # Of the tensors, and of their extents. There is no such limit on flags and numbers.
_MOST_GROWN_ELEMENTS = 200_000
_OTHER_DTYPES = {
    torch.float32: (torch.float64, torch.bfloat16, torch.float16),
    torch.float64: (torch.float32,),
    torch.float16: (torch.float32, torch.bfloat16),
    torch.bfloat16: (torch.float32, torch.float16),
    torch.complex64: (torch.complex128,),
    torch.complex128: (torch.complex64,),
    torch.int64: (torch.int32,),
    torch.int32: (torch.int64,),
    torch.int8: (torch.uint8, torch.int32),
    torch.uint8: (torch.int8, torch.int32),
}
_IN_PLACE_OF_NONE = {"bool": True, "int": 1, "SymInt": 1, "float": 0.5, "Scalar": 0.5, "ScalarType": torch.float64}


class Variant(NamedTuple):
    name: str
    leaves: Leaves
    is_probe: bool = False  # More than layouts have changed, and so the call may be invalid.
    data: str | None = None  # One of `DATA`, in place of the given values.
    has_other_sizes: bool = False
    is_symbolic: bool = False  # The fakes get symbolic sizes, even if no other variant's do.
    omitted: tuple[str, ...] = ()  # The arguments that are left at their defaults.


def tensors_among(leaves: Leaves) -> list[TensorMeta]:
    return [leaf for leaf in leaves if isinstance(leaf, TensorMeta)]


def _with_tensors(leaves: Leaves, metas: Sequence[TensorMeta]) -> list[Any]:
    """Each in a storage of its own."""
    remaining = (meta._replace(storage=at) for at, meta in enumerate(metas))
    return [next(remaining) if isinstance(leaf, TensorMeta) else leaf for leaf in leaves]


def _resized(leaves: Leaves, change: Callable[[int, Sizes], Sequence[int]]) -> list[Any]:
    """`change` takes the position of a tensor and its sizes."""
    metas = []
    for at, meta in enumerate(tensors_among(leaves)):
        sizes = tuple(change(at, meta.sizes))
        keeps_layout = len(sizes) == len(meta.sizes) and min(meta.sizes, default=2) > 1
        metas.append(meta if sizes == meta.sizes else (relaid_like if keeps_layout else resized)(meta, sizes))
    return _with_tensors(leaves, metas)


def _in_layout(leaves: Leaves, name: str, rng: Random) -> list[Any]:
    metas = tensors_among(leaves)
    return _with_tensors(leaves, relaid(metas, [False] * len(metas), name, rng, None if name == "mixed" else 1.0))


def in_layouts(leaves: Leaves, rng: Random) -> Iterator[Variant]:
    for name in _LAYOUTS:
        yield Variant(name, _in_layout(leaves, name, rng))
    yield Variant("contiguous", _with_tensors(leaves, [resized(meta, meta.sizes) for meta in tensors_among(leaves)]))


def _in_orders(leaves: Leaves, rng: Random) -> Iterator[Variant]:
    """Every order for the tensors of each rank together, and then each tensor alone in another layout."""
    metas = tensors_among(leaves)
    for ndim in sorted({len(meta.sizes) for meta in metas} - {0, 1}):
        orders = list(itertools.islice(itertools.permutations(range(ndim)), 720))
        for order in orders if ndim <= _MOST_ORDERED_DIMS else rng.sample(orders, 12):
            ordered = [laid_out(meta, order) if len(meta.sizes) == ndim else meta for meta in metas]
            yield Variant(f"dims in the order {order}", _with_tensors(leaves, ordered))
    for at, name in itertools.product(range(min(len(metas), _MOST_VARIED)), ("permuted", "gapped")):
        alone = [*metas[:at], *relaid([metas[at]], [False], name, rng), *metas[at + 1 :]]
        yield Variant(f"{name} in tensor {at} alone", _with_tensors(leaves, alone))


def _in_sizes(leaves: Leaves) -> Iterator[tuple[str, Leaves]]:
    metas = tensors_among(leaves)
    extents = sorted({size for meta in metas for size in meta.sizes}, reverse=True)[:_MOST_VARIED]
    most = max(sum(meta.numel for meta in metas) * 3, _MOST_GROWN_ELEMENTS)
    for old in extents:
        for new in (old + 1, 2 * old, 1, 0, 2 * old + 3, 64 * old, 67 * old + 4):
            changed = _resized(leaves, lambda _, sizes: [new if size == old else size for size in sizes])  # noqa: B023
            if sum(meta.numel for meta in tensors_among(changed)) <= most:
                yield f"size {new} for {old}", changed
                if old > 1:  # An integer may be that size too.
                    yield (
                        f"{new} for each {old}",
                        [new if type(each) is int and each == old else each for each in changed],
                    )
    for shape in list(dict.fromkeys(meta.sizes for meta in metas))[:_MOST_VARIED]:
        for dim, new in ((dim, new) for dim, size in enumerate(shape) for new in (size + 2, 1)):
            other = (*shape[:dim], new, *shape[dim + 1 :])
            yield f"sizes {other} for {shape}", _resized(leaves, lambda _, sizes: other if sizes == shape else sizes)  # noqa: B023
    for at, meta in enumerate(metas[:_MOST_VARIED] if len(metas) > 1 else ()):
        alone = [
            (*meta.sizes[:dim], new, *meta.sizes[dim + 1 :]) for dim, n in enumerate(meta.sizes) for new in (1, n + 3)
        ]
        for other in (*alone, meta.sizes[1:]):
            name = f"{FEWER_DIMS + ', ' if len(other) < len(meta.sizes) else ''}sizes {other} for tensor {at} alone"
            yield name, _resized(leaves, lambda index, sizes: other if index == at else sizes)  # noqa: B023


def _in_ranks(leaves: Leaves) -> Iterator[tuple[str, Leaves]]:
    """The tensors with the most dims gain or lose some; or the first does, as a batch."""
    rank = max((len(meta.sizes) for meta in tensors_among(leaves)), default=0)
    changes: dict[str, Callable[[Sizes], Sizes]] = {
        "one more dim": lambda sizes: (2, *sizes),
        "two more dims": lambda sizes: (2, 3, *sizes),
        "one more dim at the end": lambda sizes: (*sizes, 2),
        FEWER_DIMS: lambda sizes: sizes[1:],
        f"{FEWER_DIMS}, by two": lambda sizes: sizes[2:],
    }
    for name, change in changes.items():
        yield name, _resized(leaves, lambda _, sizes: change(sizes) if len(sizes) == rank else sizes)  # noqa: B023
    yield "a batch dim", _resized(leaves, lambda at, sizes: sizes if at else (5, *sizes))


def _in_dtypes(leaves: Leaves) -> Iterator[tuple[str, Leaves]]:
    """Within each dtype's kind: few fakes are written for integers where the example has floats."""
    metas = tensors_among(leaves)
    for old in dict.fromkeys(meta.dtype for meta in metas):
        for new in _OTHER_DTYPES.get(old, ()):
            retyped = [meta._replace(dtype=new) if meta.dtype == old else meta for meta in metas]
            yield f"{new} for {old}", _with_tensors(leaves, retyped)
    for at, meta in enumerate(metas[:_MOST_VARIED]):
        for new in _OTHER_DTYPES.get(meta.dtype, ())[:2]:
            yield (
                f"{new} in tensor {at} alone",
                _with_tensors(leaves, [*metas[:at], meta._replace(dtype=new), *metas[at + 1 :]]),
            )


def _other_values(leaf: Any, declared: str, model: TensorMeta | None) -> list[Any]:
    others: list[Any] = [None] if declared.endswith("?") else []
    if leaf is None and declared == "Tensor?" and model is not None:
        return [resized(model, model.sizes[-1:]), resized(model, model.sizes)]
    if leaf is None:
        return [_IN_PLACE_OF_NONE[kind]] if (kind := declared.removesuffix("?")) in _IN_PLACE_OF_NONE else []
    if type(leaf) is bool:
        return [*others, not leaf]
    if type(leaf) is int:
        return [*others, leaf + 1, leaf - 1, 2 * leaf + 3, 0, -1]
    if type(leaf) is float:
        return [*others, 2 * leaf + 0.3, leaf / 2, 0.0]
    return [*others, *_OTHER_DTYPES.get(leaf, ())] if isinstance(leaf, torch.dtype) else others


def _in_options(leaves: Leaves, types: Sequence[str]) -> Iterator[tuple[str, Leaves]]:
    model = next(iter(tensors_among(leaves)), None)
    for at, (leaf, declared) in enumerate(zip(leaves, types, strict=True)):
        for other in _other_values(leaf, declared, model):
            changed = [*leaves[:at], other, *leaves[at + 1 :]]
            yield f"{other} in place of {leaf}", _with_tensors(changed, tensors_among(changed))


def in_all_else(leaves: Leaves, types: Sequence[str], rng: Random) -> Iterator[Variant]:
    """`types` has the schema's type of each leaf, such as "Tensor?", or "" where none is known."""
    yield from _in_orders(leaves, rng)
    yield from (Variant(name, changed, True, has_other_sizes=True) for name, changed in _in_sizes(leaves))
    for name, changed in itertools.chain(_in_ranks(leaves), _in_dtypes(leaves), _in_options(leaves, types)):
        yield Variant(name, changed, True)
        yield Variant(f"{name}, channels-last", _in_layout(changed, "channels-last", rng), True)
    yield from (Variant(data, leaves, True, data) for data in DATA)


def distinct(given: Leaves, variants: Sequence[Variant]) -> list[Variant]:
    """Without those that repeat the given call, or each other."""

    def key(leaves: Leaves, data: str | None) -> Any:
        return data, *(leaf if isinstance(leaf, TensorMeta) else _essence(leaf) for leaf in leaves)

    first = {key(given, None): Variant("", given)}
    for variant in variants:
        first.setdefault(key(variant.leaves, variant.data), variant)
    return list(first.values())[1:]


def _essence(leaf: Any) -> Any:
    """A user's argument may be anything, and need not be hashable."""
    return repr(leaf) if isinstance(leaf, (int, float)) else id(leaf)
