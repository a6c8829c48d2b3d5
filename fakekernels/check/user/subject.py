"""A user's function or operator with its arguments, which can be run in any variant."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels.check.inputs.variants import LAYOUTS, contiguous
from fakekernels.check.model.calls import Call, Describer, TensorMeta
from fakekernels.check.model.cases import (
    NO_VALUES,
    Case,
    Example,
    Values,
    allocate,
    describe_call,
    is_plain,
    tensors_in,
    with_room,
    write_into,
)
from fakekernels.check.user.containers import Flat
from fakekernels.check.user.variants import Variant, distinct, in_all_else, in_layouts, tensors_among
from fakekernels.compat import (
    OpOverload,
    OpOverloadPacket,
    overload_of_definition,
    schema_of,
    tree_leaves,
)
from fakekernels.protection.repeats import require_no_file
from fakekernels.schemas import declared_type

AS_GIVEN = "as given"
NO_DERIVATIVE = re.compile("no autograd formula|derivative for .* is not implemented|autograd's threading")
_DEFAULTED = ("bool", "int", "SymInt", "float", "Scalar")


class _Again(NamedTuple):
    """A tensor that is passed twice."""

    position: int


class Subject:
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], backward: bool = True
    ) -> None:
        self.function, self.backward, self.op = function, backward, _overload_of(function)
        types: list[str] = []
        if self.op is not None:
            kwargs, types = _completed(self.op, args, kwargs)
        self._flat = Flat((tuple(args), kwargs))
        self._originals, self.sealed = self._flat.leaves, self._flat.sealed
        self._names, self._optional = _parameters(self.op or function, args, kwargs)
        self._types = types if len(types) == len(self._originals) else [""] * len(self._originals)
        describer, first, leaves = Describer(), dict[int, int](), []
        for at, leaf in enumerate(self._originals):
            if isinstance(leaf, Tensor) and is_plain(leaf):
                leaf = describer(leaf) if first.setdefault(id(leaf), at) == at else _Again(first[id(leaf)])
            leaves.append(leaf)
        self.given = Variant(AS_GIVEN, leaves)
        # A run may show that parameters require grad too.
        self.is_differentiated = backward and any(each.requires_grad for each in tensors_in(self._originals))

    @classmethod
    def of(cls, example: Example) -> Subject:
        call, tensors = example.case.call, example.case.build()
        for tensor, requires_grad in zip(tensors, example.requires_grad, strict=True):
            tensor.requires_grad_(requires_grad)
        return cls(call.overload, *call.bind(tensors))

    @property
    def name(self) -> str:
        return str(self.op or getattr(self.function, "__qualname__", type(self.function).__name__))

    def variants(self, rng: Random, beyond_layouts: bool, around: Variant | None = None) -> list[Variant]:
        leaves = (around or self.given).leaves
        further = in_all_else(leaves, self._types, rng) if beyond_layouts else ()
        groups = dict.fromkeys([*((each,) for each in self._optional), self._optional] if beyond_layouts else ())
        defaults = [
            Variant(f"{', '.join(each)} left at the default", leaves, True, omitted=each) for each in groups if each
        ]
        return [*distinct(leaves, [*in_layouts(leaves, rng), *further]), *defaults]

    def arguments(self, variant: Variant) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With fresh tensors."""
        places = [at for at, leaf in enumerate(variant.leaves) if isinstance(leaf, TensorMeta)]
        leaves = list(variant.leaves)
        for at, copy in zip(places, allocate([with_room(leaves[at]) for at in places]), strict=True):
            original = self._originals[at]
            write_into(copy, _values(original, copy, variant))
            # Not a leaf, so that the function may write to it.
            is_differentiated = isinstance(original, Tensor) and original.requires_grad
            leaves[at] = _Differentiable.apply(copy.requires_grad_()) if is_differentiated else copy
        args, kwargs = self._flat.rebuilt([leaves[each.position] if type(each) is _Again else each for each in leaves])
        kept = min((at for at, name in enumerate(self._names) if name in variant.omitted), default=len(args))
        kwargs = dict(zip(self._names[kept:], args[kept:], strict=False)) | kwargs
        return args[:kept], {name: value for name, value in kwargs.items() if name not in variant.omitted}

    def case(self, variant: Variant) -> Case:
        """For a function, only a description."""
        args, kwargs = self.arguments(variant)
        if self.op is not None and (call := describe_call(self.op, args, kwargs, Describer())):
            return Case(
                call, tuple(map(Values.corner_of, tensors_in((args, kwargs)))), "", variant.name, variant.is_probe
            )
        metas = tuple(tensors_among(variant.leaves))
        return Case(Call(f"({self.name})", metas, {}), (NO_VALUES,) * len(metas), "", variant.name, variant.is_probe)

    def run(self, variant: Variant, mode: Any = None, function: Callable[..., Any] | None = None) -> list[Any]:
        """The outputs, followed by the gradients. Only the function and its backward run within `mode`."""
        require_no_file(variant.leaves)
        args, kwargs = self.arguments(variant)
        with mode or nullcontext():
            outputs = tree_leaves((function or self.function)(*args, **kwargs))
        roots = [each for each in outputs if isinstance(each, Tensor) and each.requires_grad and is_plain(each)]
        if not (self.backward and roots):
            return outputs
        self.is_differentiated = True
        seeds = [_seed_for(root, variant.name.split()[0]) for root in roots]
        try:
            with mode or nullcontext():
                # A part of the graph may be the caller's, and so must outlive this. Compiled graphs cannot be kept.
                options = {"allow_unused": True, "retain_graph": mode is not None}
                return [*outputs, *torch.autograd.grad(roots, _leaves_behind(roots), seeds, **options)]
        except RuntimeError as error:
            if not NO_DERIVATIVE.search(str(error)):
                raise
            return outputs


def _overload_of(function: Any) -> OpOverload | None:
    op = overload_of_definition(function)
    if isinstance(op, OpOverloadPacket) and op.overloads() == ["default"]:
        op = op.default
    return op if isinstance(op, OpOverload) else None


def _parameters(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[str], tuple[str, ...]]:
    """The names of the positional arguments, and of all arguments that could have been left out."""
    if isinstance(function, OpOverload):
        has_default = {each.name: each.has_default_value() for each in schema_of(function).arguments}
    else:
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        except (TypeError, ValueError):
            return [], ()
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return [], ()
        has_default = {each.name: each.default is not each.empty for each in parameters}
    names = list(has_default)[: len(args)]
    return names, tuple(name for name in (*names, *kwargs) if has_default.get(name))


def _completed(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The keyword arguments with the defaults that can be varied, and the declared type of each leaf."""
    parameters = schema_of(op).arguments
    declared = {each.name: declared_type(each) for each in parameters}
    kwargs = dict(kwargs)
    for each in parameters[len(args) :]:
        if each.has_default_value() and (each.default_value is None or declared[each.name] in _DEFAULTED):
            kwargs.setdefault(each.name, each.default_value)
    named = [*zip(declared, args, strict=False), *kwargs.items()]
    types = [
        "" if isinstance(value, (list, tuple)) else declared.get(name, "")
        for name, value in named
        for _ in tree_leaves(value)
    ]
    return kwargs, types


def _values(original: Any, copy: Tensor, variant: Variant) -> Tensor:
    """The given ones, repeated or cut off as need be."""
    if not isinstance(original, Tensor) or not original.numel():
        return copy.new_ones(copy.shape) if copy.is_floating_point() else copy.new_zeros(copy.shape)
    values, is_inexact = original.detach(), copy.is_floating_point() or copy.is_complex()
    if values.shape != copy.shape:
        values = values.flatten()[torch.arange(copy.numel(), device=copy.device) % values.numel()].view(copy.shape)
    has_shrunk = any(size < 2 for leaf in variant.leaves for size in getattr(leaf, "sizes", ()))
    if variant.data == "zeros" or (variant.has_other_sizes and has_shrunk and copy.dtype in (torch.int32, torch.int64)):
        return copy.new_zeros(copy.shape)  # An index must stay in range.
    if variant.data == "ones":
        return copy.new_ones(copy.shape)
    if variant.data == "a repeated row" and copy.ndim:
        return (values[:1].float().sort().values if copy.is_floating_point() else values[:1]).expand(copy.shape)
    if variant.data in ("negative values", "random values") and is_inexact:
        noise = torch.randn(copy.shape, generator=torch.Generator().manual_seed(copy.numel()), device="cpu")
        return noise if variant.data == "random values" else -1 - noise.abs()
    return values


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        return grad


def _seed_for(root: Tensor, layout: str) -> Tensor:
    meta = LAYOUTS.get(layout, contiguous)(Describer()(root)._replace(conj=False, neg=False), Random(0))
    (seed,) = allocate([with_room(meta)])
    write_into(seed, torch.arange(1, meta.numel + 1, device=root.device).view(meta.sizes).sin())
    return seed


def _leaves_behind(roots: Sequence[Tensor]) -> list[Tensor]:
    """Inputs and parameters alike, wherever the function found them."""
    nodes: list[Any] = [root.grad_fn for root in roots]
    found, seen = [root for root in roots if root.grad_fn is None], set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            found += [node.variable] if hasattr(node, "variable") else []
            nodes += [following for following, _ in node.next_functions]
    return found
