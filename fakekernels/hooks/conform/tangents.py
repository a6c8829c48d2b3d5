"""Lets autograd make its tangents where stock's inexact strides had spared it the trouble."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import DispatchKey
from fakekernels.hooks.conform import orders
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook
from fakekernels.layouts.symbolic import examples


def lay_out_tangents(choice: Choice, edits: Edits) -> None:
    """Forward mode copies a tangent into the layout of its primal, by an operator that takes no symbolic size."""
    op = torch.ops.aten._new_zeros_with_same_feature_meta.default
    edits.on_undo(compat.dispatch_cache_of(op).clear)
    edits.set_item(op.py_kernels, DispatchKey.CompositeImplicitAutograd, _zeros_laid_out_as)
    compat.dispatch_cache_of(op).clear()


def _has_its_room(primal: Tensor) -> bool:
    """Whether it fills its storage, since the tangent must have a storage as large."""
    if not orders.is_plain(primal) or not orders.is_dense(primal):
        return False
    return len(set(examples([primal.untyped_storage().nbytes(), primal.numel() * primal.itemsize]))) == 1


def _zeros_laid_out_as(tangent: Tensor, primal: Tensor, *, self_num_batch_dims: int = 0) -> Any:
    if not _has_its_room(primal):
        return NotImplemented
    batch = list(tangent.shape[:self_num_batch_dims])
    strides = orders.strides_in(list(range(len(batch) + 1)), [*batch, primal.numel()])[:-1]
    return tangent.new_empty_strided([*batch, *primal.shape], [*strides, *primal.stride()]).zero_()


def keep_inner_strides(choice: Choice, edits: Edits) -> None:
    """AOTAutograd views each tensor within a returned subclass as itself, and asserts that no stride has changed.

    Those of size-1 dims do in eager, but not in stock's symbolic `view`.
    """
    transform = compat.current("transform_tangent")

    def transform_tangent(t: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
        def keeping_strides(name: str, inner: Any) -> Any:
            result = callback(name, inner)
            is_relaid = isinstance(inner, compat.FakeTensor) and not _has_same_strides(inner, result)
            return torch.ops.aten.alias.default(inner) if is_relaid and compat.is_alias_of(inner, result) else result

        return transform(t, keeping_strides, *args, **kwargs)

    edits.replace("transform_tangent", transform_tangent)


def _has_same_strides(one: Tensor, other: Tensor) -> bool:
    return not (orders.is_plain(one) and orders.is_plain(other)) or orders.are_equal(one.stride(), other.stride())


HOOKS = (
    Hook(
        "forward_tangents",
        CONFORM,
        lay_out_tangents,
        edits="a decomposition of _new_zeros_with_same_feature_meta",
        why="Lets forward mode lay out a tangent on symbolic sizes.",
        waits_for=compat.SYMBOLIC_SHAPES,
    ),
    Hook(
        "subclass_tangents",
        CONFORM,
        keep_inner_strides,
        edits="AOTAutograd's transform_subclass",
        why="Keeps the strides of size-1 dims within a returned subclass, which it asserts on.",
        waits_for=compat.AOT_METADATA,
    ),
)
