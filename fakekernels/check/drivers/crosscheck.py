"""Checks every operator that a function, module or operator calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from random import Random
from typing import Any

import torch
from torch import Tensor

from fakekernels.check.drivers.watch import Watch
from fakekernels.check.drivers.whole import compare_compiled
from fakekernels.check.inputs.variants import LAYOUTS, contiguous, relaid
from fakekernels.check.model.calls import Describer, Outcome, TensorMeta
from fakekernels.check.model.cases import allocate, is_plain, with_room, write_into
from fakekernels.check.reporting.report import Report
from fakekernels.check.runners.state import generators_restored, leaving_no_trace
from fakekernels.compat import tree_flatten, tree_leaves, tree_unflatten

# Sizes stay as they are: the caller's code has not promised to take others.
_VARIANTS = ("permuted", "channels-last", "gapped", "expanded", "overlapping", "offset", "conjugated", "mixed", "mixed")


def crosscheck(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    variants: bool = True,
    backward: bool = True,
    dynamic: bool = False,
    compile: bool = False,
    seed: int = 0,
) -> Report:
    """Run `fn(*args, **kwargs)` and hold the fake kernel of each operator it calls against the real one.

    `variants` repeats the call with the tensor arguments in other layouts. `backward` differentiates it where inputs
    or parameters require grad. `dynamic` gives the fakes symbolic sizes. `compile` also compares torch.compile's
    results with eager's. Tensors, module state and random generators are left as they were.
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, got {type(fn).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple of arguments, got {type(args).__name__}; write (x,) for one")
    program = _Program(fn, tuple(args), dict(kwargs or {}), backward)
    watch, rng, refused = Watch(dynamic=dynamic), Random(seed), []
    layouts = {"as given": program.metas}
    for number, name in enumerate(_VARIANTS if variants else ()):
        metas = relaid(program.metas, [False] * len(program.metas), name, rng, share=None if name == "mixed" else 1.0)
        if metas not in layouts.values():
            layouts[name if name not in layouts else f"{name} {number}"] = metas
    for watch.variant, metas in layouts.items():
        try:
            with leaving_no_trace(fn, (args, kwargs)):
                program.run(fn, metas, watch.variant, rng, watch)
        except Exception as error:
            if watch.variant == "as given":
                raise
            refused.append(f"{watch.variant}: {Outcome.of_error(error)}")
            continue
        if compile and watch.variant in ("as given", "permuted", "channels-last"):
            _compare_compiled(program, metas, watch, dynamic)
    with generators_restored():
        return Report.of(watch.tally, refused)


class _Program:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], backward: bool
    ) -> None:
        self.function, self.backward = function, backward
        self._leaves, self._tree = tree_flatten((args, kwargs))
        distinct = {id(each): each for each in self._leaves if isinstance(each, Tensor) and is_plain(each)}
        self._tensors = list(distinct.values())
        self.metas = list(map(Describer(), self._tensors))

    def _copies(self, metas: Sequence[TensorMeta]) -> dict[int, Tensor]:
        copies = allocate([with_room(meta) for meta in metas])
        for copy_, original in zip(copies, self._tensors, strict=True):
            write_into(copy_, original.detach())
        # Not leaves, so that the function may write to them.
        return {
            id(original): _Differentiable.apply(copy_.requires_grad_()) if original.requires_grad else copy_
            for copy_, original in zip(copies, self._tensors, strict=True)
        }

    def run(self, function: Any, metas: Sequence[TensorMeta], variant: str, rng: Random, mode: Any) -> list[Any]:
        """The outputs, followed by the gradients."""
        copies = self._copies(metas)
        args, kwargs = tree_unflatten([copies.get(id(each), each) for each in self._leaves], self._tree)
        with mode:
            outputs = tree_leaves(function(*args, **kwargs))
        roots = [each for each in outputs if isinstance(each, Tensor) and each.requires_grad and is_plain(each)]
        if not (self.backward and roots):
            return outputs
        seeds = [_seed_for(root, variant.split()[0], rng) for root in roots]
        try:
            with mode:
                # A part of the graph may be the caller's, and so must outlive this. Compiled graphs cannot be kept.
                options = {"allow_unused": True, "retain_graph": not isinstance(mode, nullcontext)}
                return [*outputs, *torch.autograd.grad(roots, _leaves_behind(roots), seeds, **options)]
        except RuntimeError as error:
            if not re.search("no autograd formula|derivative for .* is not implemented", str(error)):
                raise
            return outputs


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        return grad


def _seed_for(root: Tensor, variant: str, rng: Random) -> Tensor:
    meta = LAYOUTS.get(variant, contiguous)(Describer()(root)._replace(conj=False, neg=False), rng)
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


def _compare_compiled(program: _Program, metas: Sequence[TensorMeta], watch: Watch, dynamic: bool) -> None:
    def run(function: Callable[..., Any]) -> list[Any]:
        return program.run(function, metas, watch.variant, Random(0), nullcontext())

    compare_compiled(program.function, run, metas, watch, dynamic)
