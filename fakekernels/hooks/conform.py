"""Makes decompositions end in the layout and dtype of our rule, and refuse what it refuses.

A decomposition is a chain of smaller operators, and its result has whatever strides that chain happens to give.
Where they are not the operator's own, a copy is appended, which Inductor fuses with the rest. Stock's fake is no
authority: where no rule answers, the decomposition stays as it is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_map_only

from fakekernels.hooks.copies import copied_in_order, drop_earlier_copy, last_node
from fakekernels.hooks.guards import may_guard
from fakekernels.hooks.overrides import is_overridden
from fakekernels.hooks.serve import Server, sign_refusal
from fakekernels.hooks.stock import FAKE_KEY
from fakekernels.layouts import dense
from fakekernels.layouts.premises import Premises, Undecided
from fakekernels.layouts.symbolic import hints
from fakekernels.rules.results import Spec, spec_of

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_server = Server


def to_rule_traced(
    decompose: Any, proxy_mode: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition that is being traced. `decompose` gives NotImplemented if there is none."""
    mark = last_node(proxy_mode)
    try:
        result = decompose(proxy_mode, op, args, kwargs)
    except (RuntimeError, ValueError) as error:
        proxy_mode.decomp_layers = 0
        if "cannot view" not in str(error).lower() or not _is_functional(op):
            raise
        # It took its inputs for contiguous, which the operator does not.
        with _tracing(proxy_mode):
            copies = tree_map_only(Tensor, lambda x: copied_in_order(x, list(range(x.ndim))), args)
        result = decompose(proxy_mode, op, copies, kwargs)
    if result is NotImplemented or not _is_conformable(op, ops, args, kwargs):
        return result
    conform = _conformer(op, args, kwargs, proxy_mode, mark)
    with _tracing(proxy_mode):
        return conform(result)


@contextmanager
def _tracing(proxy_mode: Any) -> Iterator[None]:
    """As a part of the decomposition."""
    with proxy_mode:
        proxy_mode.decomp_layers += 1
        try:
            yield
        finally:
            proxy_mode.decomp_layers -= 1


def to_rule(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For a decomposition above autograd, where calling the operator would only lead back here."""
    if not _is_conformable(op, ops, args, kwargs):
        return decomposition(*args, **kwargs)
    proxy_mode = proxy_tensor.get_proxy_mode()
    conform = _conformer(op, args, kwargs, proxy_mode, last_node(proxy_mode))
    return conform(decomposition(*args, **kwargs))


def to_upsampler(
    decomposition: Any, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], ops: Collection[str]
) -> Any:
    """For the `vec` overloads, which work out the sizes from scales and then stand for the default overload."""
    sized = op.overloadpacket.default
    if kwargs or not _is_conformable(sized, ops, args, kwargs):
        return decomposition(*args, **kwargs)
    x, *_, scales = args
    if not all(math.isfinite(scale) for scale in scales or () if type(scale) is float):
        raise sign_refusal(RuntimeError(f"scale factors must be finite, got {scales}"), str(sized))
    proxy_mode = proxy_tensor.get_proxy_mode()
    mark, result = last_node(proxy_mode), decomposition(*args)
    return _conformer(sized, (x, result.shape[2:]), {}, proxy_mode, mark)(result)


def _is_functional(op: Any) -> bool:
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        return False
    return not (op._schema.is_mutable or op.is_view or _DEPENDS_ON_DATA.intersection(op.tags))


def _is_conformable(op: Any, ops: Collection[str], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A functional call on fake CPU tensors, which our rule would serve."""
    if not _is_functional(op) or str(op) not in ops or is_overridden(op):
        return False
    device = _server(str(op)).device_of((*args, *kwargs.values()))
    return device is not None and device.type == "cpu" and torch._C._get_dispatch_mode(FAKE_KEY) is not None


def _conformer(op: Any, args: Sequence[Any], kwargs: dict[str, Any], proxy_mode: Any, mark: Any) -> Callable[..., Any]:
    """Asks the rule, and gives what conforms a result to its answer. `mark` is the node before the decomposition.

    The decomposition has the guards that stock has, and a copy is right at any size, so the premises are dropped.
    """
    premises = Premises(may_guard)
    with proxy_tensor.disable_proxy_modes_tracing():
        expected = _server(str(op)).apply(args, kwargs, premises)

    def conform_tensor(x: Tensor, spec: Spec, others: Sequence[Any]) -> Tensor:
        try:
            with premises:
                if x.layout != torch.strided or hints(x.shape) != (sizes := hints(spec.sizes)):
                    return x
                strides, given = hints(spec.strides), hints(x.stride())
        except Undecided:
            return x
        if x.dtype != spec.dtype:
            return conform_tensor(torch.ops.aten._to_copy.default(x, dtype=spec.dtype), spec, others)
        if given == strides or not dense.is_dense(sizes, strides):
            return x
        if _needs_copy(sizes, given, strides):
            is_shared = any(isinstance(each, Tensor) and torch._C._is_alias_of(each, x) for each in others)  # type: ignore[attr-defined]
            x = copied_in_order(x, sorted(range(x.ndim), key=lambda dim: (-strides[dim], sizes[dim] == 1)))
            if proxy_mode is not None and not is_shared:
                drop_earlier_copy(proxy_mode, mark)
        # The strides of size-1 dims are put right only where that costs no node, and holds at other sizes.
        return x.as_strided(x.shape, spec.strides) if proxy_mode is None and not premises.cases else x

    def conform(result: Any) -> Any:
        if isinstance(result, Tensor) and isinstance(expected, (Tensor, Spec)):
            return conform_tensor(result, spec_of(expected), ())
        if not (isinstance(result, (tuple, list)) and type(expected) in (tuple, list) and len(result) == len(expected)):
            return result
        conformed = [
            conform_tensor(x, spec_of(spec), [*result[:at], *result[at + 1 :]])
            if isinstance(x, Tensor) and isinstance(spec, (Tensor, Spec))
            else x
            for at, (x, spec) in enumerate(zip(result, expected, strict=True))
        ]
        if all(map(operator.is_, conformed, result)):
            return result
        return conformed if isinstance(result, list) else tuple(conformed)

    return conform


def _needs_copy(sizes: Sequence[int], given: Sequence[int], wanted: Sequence[int]) -> bool:
    """The strides of size-1 dims count only where they change the memory format."""
    moves = any(size > 1 and one != other for size, one, other in zip(sizes, given, wanted, strict=True))
    return 0 not in sizes and (moves or dense.suggested_format(sizes, given) != dense.suggested_format(sizes, wanted))
