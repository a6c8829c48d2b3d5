"""Keeps the strides of a DTensor no further from those of its shard than stock's are.

They come from a fake call on the whole tensors, in eager too, and decide whether `reshape` views the shard or copies
it. But a collective returns a contiguous shard, whatever they say. So a spec remembers the strides that stock would
have given it, and goes back to them where ours rest on a layout that a collective has undone.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat, versions
from fakekernels.dispatch.deferral import stock_answers
from fakekernels.hooks.conform import orders
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import CONFORM, Choice, Hook
from fakekernels.layouts.dense import is_dense, is_row_major
from fakekernels.layouts.symbolic import any_unbacked, examples
from fakekernels.schemas import out_names

_ON_STOCK = "fakekernels_strides"  # An attribute of a spec: its strides, and those that it would have on stock.
_VIEWED = ()  # Its own strides but for those of size-1 dims, which `from_local` changes in the shard alone.


def follow_shards(choice: Choice, edits: Edits) -> None:
    propagate, redistribute = compat.current("propagate_sharding"), compat.current("redistribute")

    @functools.wraps(propagate)
    def propagate_sharding(propagator: Any, op_schema: Any) -> Any:
        return _propagated(functools.partial(propagate, propagator), op_schema, str(op_schema.op) in choice.rules)

    @functools.wraps(redistribute)
    def forward(ctx: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        return _redistributed(compat.spec_of_dtensor(input), redistribute(ctx, input, *args, **kwargs))

    propagator = compat.sharding_propagator
    cached = type(propagator.propagate_op_sharding)(functools.partial(propagate_sharding, propagator))
    edits.on_undo(compat.clear_sharding_cache)
    edits.replace("propagate_sharding", propagate_sharding)
    edits.set_attribute(propagator, "propagate_op_sharding", cached)
    edits.replace("redistribute", staticmethod(forward))
    compat.clear_sharding_cache()


def _is_spec(value: Any) -> bool:
    return isinstance(value, compat.DTensorSpec) and value.tensor_meta is not None


def _specs(tree: Any) -> list[Any]:
    return list(filter(_is_spec, compat.tree_leaves(tree, _is_spec)))


def _on_stock(spec: Any) -> Any:
    """None if they are its own."""
    ours, theirs = vars(spec).get(_ON_STOCK, (None, None))
    return theirs if ours is spec.tensor_meta.stride else None


def _is_contiguous(spec: Any) -> bool:
    return is_row_major(examples(spec.shape), examples(spec.stride))


def _is_gathered(old: Any, new: Any) -> bool:
    pairs = zip(old.placements, new.placements, strict=False)
    return any(one != other and not one.is_replicate() for one, other in pairs)


def _is_thin(spec: Any) -> bool:
    """Whether some shard has size 1 along a dim that is split. Kernels may then take it for contiguous."""
    counts = [1] * spec.ndim
    for placement, count in zip(spec.placements, spec.mesh.shape, strict=True):
        if (dim := getattr(placement, "dim", None)) is not None:
            counts[dim] *= count
    pairs = zip(examples(spec.shape), counts, strict=True)
    return any(count > 1 and size - (count - 1) * -(-size // count) < 2 for size, count in pairs)


def _of_shard(old: Any, new: Any, is_viewed: bool) -> Any:
    """The strides of a whole tensor that is laid out as the kernel may find this operand's shard. None for its own."""
    is_split = any(not each.is_replicate() for each in new.placements)
    is_loose = is_split and not is_dense(examples(old.shape), examples(old.stride))
    if not _is_contiguous(old) and (_is_gathered(old, new) or ((is_loose or _is_thin(new)) and not is_viewed)):
        return orders.strides_in(list(range(old.ndim)), old.shape)
    return _VIEWED if 1 in examples(old.shape) and not is_viewed else None


@contextlib.contextmanager
def _fake_mode(as_stock: bool) -> Iterator[Any]:
    mode = compat.detect_fake_mode() or compat.FakeTensorMode()
    with mode, stock_answers(mode) if as_stock else contextlib.nullcontext():
        yield mode


def _predicted(schema: Any, strides: Mapping[int, Any], *, as_stock: bool = False) -> list[Any]:
    """The results' strides, or nothing if the call fails. `strides` are in place of some operands' own, by id."""

    def fake(x: Any) -> Any:
        if not _is_spec(x):
            return x
        steps, dtype = strides.get(id(x)) or x.stride, x.tensor_meta.dtype
        whole = torch.empty_strided(x.shape, steps, dtype=dtype, device=x.mesh.device_type)
        return whole.view(x.shape) if strides.get(id(x)) == _VIEWED else whole

    with contextlib.ExitStack() as stack, contextlib.suppress(Exception), _fake_mode(as_stock) as mode:
        stack.enter_context(compat.disable_proxy_modes_tracing())
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            stack.enter_context(mode.shape_env.suppress_guards())
        leaves, structure = compat.tree_flatten((schema.args_schema, schema.kwargs_schema), _is_spec)
        args, kwargs = compat.tree_unflatten(list(map(fake, leaves)), structure)
        return [x.stride() for x in compat.tree_leaves(schema.op(*args, **kwargs)) if isinstance(x, Tensor)]
    return []


def _propagated(propagate: Any, schema: Any, is_ruled: bool) -> Any:
    operands = _specs((schema.args_schema, schema.kwargs_schema))
    device = operands[0].mesh.device_type if operands else "cpu"
    is_misplaced = device != "cpu" and versions.SURELY < versions.DTENSOR_FAKES_LIE_ON_THE_MESH
    with _fake_mode(as_stock=True) if is_misplaced else contextlib.nullcontext():
        sharding = propagate(schema)
    results = _specs(sharding.output_spec)
    is_in_place = compat.schema_of(schema.op).is_mutable and not out_names(schema.op)
    if is_in_place or any(any_unbacked(*each.shape) for each in results):
        return sharding
    given = {id(each): strides for each in operands if (strides := _on_stock(each))}
    is_plain = schema.op.is_view or (not is_misplaced and all(map(_is_contiguous, [*operands, *results])))
    if not given and (is_plain or not is_ruled):
        return sharding
    ours = _predicted(schema, {}) if is_misplaced else [each.stride for each in results]
    wanted = _specs(sharding.redistribute_schema.args_schema) if sharding.needs_redistribute else operands
    found = ((old, _of_shard(old, new, schema.op.is_view)) for old, new in zip(operands, wanted, strict=False))
    unsure = {id(old): strides for old, strides in found if strides is not None}
    pairs = [(old, new) for old, new in zip(operands, wanted, strict=False) if id(old) in unsure]
    is_gathered = all(_is_gathered(*pair) for pair in pairs)  # Then the shard's layout is sure.
    local = _predicted(schema, unsure) if unsure else ours
    theirs = _predicted(schema, given, as_stock=True)
    if len(results) == len(ours) == len(local) == len(theirs):
        for spec, own, shards, stocks in zip(results, ours, local, theirs, strict=True):
            if not (schema.op.is_view and any(spec is each for each in operands)):
                is_shards = orders.address_alike(*map(examples, (spec.shape, own, shards)))
                _lay_out(spec, own if is_shards else shards if is_gathered and not _is_thin(spec) else stocks, stocks)
    return sharding


def _lay_out(spec: Any, strides: Any, on_stock: Any) -> None:
    if strides is not spec.stride:
        spec.tensor_meta = spec.tensor_meta._replace(stride=strides)
    if examples(strides) != examples(on_stock):
        vars(spec)[_ON_STOCK] = strides, on_stock


def _redistributed(old: Any, result: Any) -> Any:
    new, on_stock = compat.spec_of_dtensor(result), _on_stock(old)
    if on_stock is None or new is old:
        return result
    if _is_contiguous(old) or not _is_gathered(old, new):
        _lay_out(new, new.stride, on_stock)
        return result
    spec = new.shallow_copy_with_tensor_meta(new.tensor_meta._replace(stride=on_stock))
    return type(result)(compat.shard_of_dtensor(result), spec, requires_grad=result.requires_grad)


HOOKS = (
    Hook(
        "dtensor",
        CONFORM,
        follow_shards,
        edits="DTensor's sharding propagation and Redistribute",
        why="Keeps a DTensor's strides no further from those of its shard than stock's are.",
        waits_for=compat.DTENSOR,
    ),
)
