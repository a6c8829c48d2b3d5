"""Layout variants: the same call on tensors that lie differently in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import torch

from fakekernels.check.model.calls import Call, TensorMeta, map_leaves

Relayout = Callable[[TensorMeta, Random], TensorMeta]


def laid_out(meta: TensorMeta, order: Sequence[int], gaps: Sequence[int] | None = None) -> TensorMeta:
    """`meta` with its dims in `order`, outermost first. Kept apart from the rules' arithmetic, which it tests."""
    strides, step = [0] * len(order), 1
    for dim in reversed(order):
        step *= gaps[dim] if gaps else 1
        strides[dim] = step
        step *= max(meta.sizes[dim], 1)
    return meta._replace(strides=tuple(strides), offset=0)


def resized(meta: TensorMeta, sizes: Sequence[int]) -> TensorMeta:
    return laid_out(meta._replace(sizes=tuple(sizes)), range(len(sizes)))


def relaid_like(meta: TensorMeta, sizes: Sequence[int]) -> TensorMeta:
    """Other sizes in the same kind of layout: the same order, with the same dims expanded, and gaps if there were."""
    order = sorted(range(len(sizes)), key=lambda dim: -meta.strides[dim])
    stored = meta._replace(sizes=tuple(size if stride else 1 for size, stride in zip(sizes, meta.strides, strict=True)))
    gaps, step = [1] * len(sizes), 1
    for dim in reversed(order):
        if meta.strides[dim]:
            gaps[dim], step = 1 + (meta.strides[dim] > step), meta.strides[dim] * meta.sizes[dim]
    strides = (new if old else 0 for new, old in zip(laid_out(stored, order, gaps).strides, meta.strides, strict=True))
    return meta._replace(sizes=tuple(sizes), strides=tuple(strides), offset=min(meta.offset, 1), capacity=0)


def _some_order(meta: TensorMeta, rng: Random) -> list[int]:
    return rng.sample(range(len(meta.sizes)), len(meta.sizes))


def contiguous(meta: TensorMeta, rng: Random) -> TensorMeta:
    return resized(meta, meta.sizes)


def permuted(meta: TensorMeta, rng: Random) -> TensorMeta:
    order = _some_order(meta, rng)
    return laid_out(meta, order[::-1] if order == sorted(order) else order)


def channels_last(meta: TensorMeta, rng: Random) -> TensorMeta:
    ndim = len(meta.sizes)
    return laid_out(meta, [0, *range(2, ndim), 1] if ndim > 2 else range(ndim)[::-1])


def _any_dense(meta: TensorMeta, rng: Random) -> TensorMeta:
    return rng.choice((contiguous, permuted, channels_last))(meta, rng)


def gapped(meta: TensorMeta, rng: Random) -> TensorMeta:
    if not meta.sizes:
        return meta
    dense = _any_dense(meta, rng)
    gaps = [1] * len(meta.sizes)
    gaps[rng.randrange(len(gaps))] = 2
    return laid_out(meta, sorted(range(len(gaps)), key=lambda dim: -dense.strides[dim]), gaps)


def expanded(meta: TensorMeta, rng: Random) -> TensorMeta:
    dims = _some_order(meta, rng)[: rng.choice((1, 1, 2, len(meta.sizes)))]
    source = _any_dense(meta._replace(sizes=tuple(1 if d in dims else n for d, n in enumerate(meta.sizes))), rng)
    return source._replace(sizes=meta.sizes, strides=tuple(0 if d in dims else s for d, s in enumerate(source.strides)))


def overlapping(meta: TensorMeta, rng: Random) -> TensorMeta:
    """Two dims share a stride, as after `unfold`."""
    dense = _any_dense(meta, rng)
    dims = _some_order(meta, rng)[:2]
    shared = min((dense.strides[dim] for dim in dims), default=0)
    return dense._replace(strides=tuple(shared if dim in dims else stride for dim, stride in enumerate(dense.strides)))


def offset(meta: TensorMeta, rng: Random) -> TensorMeta:
    return meta._replace(offset=rng.choice((1, 2, 3)))


def odd_unit_strides(meta: TensorMeta, rng: Random) -> TensorMeta:
    """Dims of size 1 may have any stride, and it sways the layout of results."""
    dense = _any_dense(meta, rng)
    choices = (1, 2, max(meta.numel, 1), 2 * meta.numel + 1, *dense.strides)
    dims = zip(meta.sizes, dense.strides, strict=True)
    return dense._replace(strides=tuple(rng.choice(choices) if size == 1 else stride for size, stride in dims))


def conjugated(meta: TensorMeta, rng: Random) -> TensorMeta:
    """The conjugate bit on complex tensors, and the negative bit, as on `z.conj().imag`, on floating ones."""
    return _any_dense(meta, rng)._replace(
        conj=meta.dtype.is_complex, neg=meta.dtype.is_floating_point and meta.dtype.itemsize > 1
    )


def mixed(meta: TensorMeta, rng: Random) -> TensorMeta:
    return rng.choice((contiguous, permuted, channels_last, gapped, expanded, overlapping, offset))(meta, rng)


LAYOUTS: dict[str, Relayout] = {
    "permuted": permuted,
    "channels-last": channels_last,
    "gapped": gapped,
    "expanded": expanded,
    "overlapping": overlapping,
    "offset": offset,
    "size-1": odd_unit_strides,
    "empty": _any_dense,
    "conjugated": conjugated,
    "mixed": mixed,
}
SHRUNK_TO = {"size-1": 1, "empty": 0}
OTHER_RANK, OTHER_SIZES, CPU_SCALAR = "other rank", "other sizes", "CPU scalar"
FEWER_DIMS = "fewer dims"
RANKS = (2, 3, 4, 5)
WITHOUT_ONEDNN = ", without oneDNN"  # Ends the name of a variant.


def overlaps_itself(meta: TensorMeta) -> bool:
    reach = 0
    for stride, size in sorted(zip(meta.strides, meta.sizes, strict=True)):
        if size > 1:
            if stride <= reach:
                return True
            reach += stride * (size - 1)
    return False


def relaid(
    metas: Sequence[TensorMeta], written: Sequence[bool], variant: str, rng: Random, share: float | None = None
) -> list[TensorMeta]:
    """All of the tensors, or some of them, in the variant's layout; each in a storage of its own."""
    share = share or rng.choice((1.0, 0.5))
    certain = rng.randrange(len(metas)) if metas else 0
    result = []
    for index, meta in enumerate(metas):
        changed = LAYOUTS[variant](meta, rng) if index == certain or rng.random() < share else meta
        if written[index] and overlaps_itself(changed):  # Writing to such a tensor is undefined.
            changed = gapped(meta, rng)
        result.append(changed._replace(storage=index))
    return result


def with_size_replaced(call: Call, old: int, new: int) -> Call:
    """The call with one extent changed wherever it appears, so that the arguments still fit each other."""

    def replace(leaf: Any, is_size: bool) -> Any:
        if isinstance(leaf, TensorMeta):
            return resized(leaf, [new if size == old else size for size in leaf.sizes]) if old in leaf.sizes else leaf
        return new if is_size and type(leaf) is int and leaf == old else leaf

    def argument(name: str, value: Any) -> Any:
        return map_leaves(lambda leaf: replace(leaf, _holds_sizes(name)), value)

    return call.with_arguments([argument(parameter.name, value) for parameter, value in call.named()])


def _holds_sizes(name: str) -> bool:
    return name.endswith(("size", "sizes", "shape")) and not name.startswith("kernel")


def rank_of(call: Call) -> int:
    return max((len(meta.sizes) for meta in call.tensors), default=0)


def with_rank(call: Call, ndim: int, rng: Random) -> Call:
    """The tensors with the most dims gain or lose some, at the front or at the back, and so do lists of sizes."""
    rank, at_front = rank_of(call), rng.random() < 0.5
    added = [rng.choice((2, 3)) for _ in range(ndim - rank)]

    def changed(sizes: Sequence[int]) -> list[int]:
        return [*added, *sizes][-ndim:] if at_front else [*sizes, *added][:ndim]

    def argument(name: str, value: Any) -> Any:
        if _holds_sizes(name) and isinstance(value, list) and len(value) == rank:
            return changed(value)
        return map_leaves(lambda leaf: tensor(leaf) if isinstance(leaf, TensorMeta) else leaf, value)

    def tensor(meta: TensorMeta) -> TensorMeta:
        return resized(meta, changed(meta.sizes)) if len(meta.sizes) == rank else meta

    call = call.with_arguments([argument(parameter.name, value) for parameter, value in call.named()])
    return call.with_tensors(meta._replace(storage=index) for index, meta in enumerate(call.tensors))


def with_other_sizes(call: Call, rng: Random) -> Call:
    """One extent becomes another, up to the batch from which libraries switch."""
    if extents := sorted({size for meta in call.tensors for size in meta.sizes}):
        call = with_size_replaced(call, rng.choice(extents), rng.choice((2, 3, 7, 16)))
    return vary(call, "mixed", rng)


def with_cpu_scalar(call: Call, rng: Random) -> Call:
    """An input goes to the CPU: one without dims, or any operand of an elementwise operator, which loses its own."""
    metas, is_elementwise = call.tensors, torch.Tag.pointwise in call.overload.tags
    movable = [at for at, is_written in enumerate(call.written()) if not is_written]
    if len(metas) < 2 or not (movable := [at for at in movable if is_elementwise or not metas[at].sizes]):
        return call
    metas, at = relaid(metas, call.written(), "mixed", rng), rng.choice(movable)
    metas[at] = resized(metas[at], ())._replace(device="cpu")
    return call.with_tensors(metas)


def vary(call: Call, variant: str, rng: Random) -> Call:
    if variant in SHRUNK_TO:
        extents = sorted({size for meta in call.tensors for size in meta.sizes if size > 1})
        if extents:
            call = with_size_replaced(call, rng.choice(extents), SHRUNK_TO[variant])
    return call.with_tensors(relaid(call.tensors, call.written(), variant, rng))
