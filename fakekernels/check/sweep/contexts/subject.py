"""A function that is to be run in a context, and what the contexts build around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from fakekernels import compat
from fakekernels.check.model.calls import TensorMeta
from fakekernels.check.model.group import join_fake_group, ranks

Function = Callable[..., Any]


class Subject(NamedTuple):
    function: Callable[..., list[Tensor]]
    inputs: Callable[[], list[Tensor]]  # Fresh ones each time.
    results: Sequence[TensorMeta] = ()  # Eager's. None if it refuses the call.
    on_stock: Sequence[TensorMeta] = ()  # The same in other layouts: those that stock predicts, if they are known.
    is_eager: bool = False  # The run that is the standard for the other.

    def compiled(self, function: Function, *, decomposed: bool = False, dynamic: bool = False) -> Function:
        """With Inductor's decompositions if asked, but never with its code generation, which takes seconds."""
        if self.is_eager:
            return function
        backend = "aot_eager_decomp_partition" if decomposed else "aot_eager"
        return torch.compile(function, backend=backend, dynamic=dynamic)

    def traced(self, function: Function) -> Function:
        """On symbolic sizes, by AOTAutograd alone."""
        return function if self.is_eager else compat.aot_function(function, lambda graph, _: graph, dynamic=True)

    def relying(self) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """What flattens each result in eager's order. That is a bare view wherever a trace believes in the order."""
        orders = [sorted(range(len(meta.sizes)), key=lambda dim: -meta.strides[dim]) for meta in self.results]

        def flattened(results: Sequence[Tensor]) -> list[Tensor]:
            # DTensor hangs on viewing nothing.
            pairs = zip(results, orders, strict=False)
            return [x.permute(order).contiguous().view(-1) if x.numel() else x for x, order in pairs]

        return flattened

    def flattened(self) -> Callable[..., list[Tensor]]:
        function, relying = self.function, self.relying()
        return lambda *inputs: relying(function(*inputs))

    def blanks(self) -> list[Tensor]:
        metas = self.on_stock
        return [torch.empty_strided(x.sizes, x.strides, dtype=x.dtype, device=x.device).zero_() for x in metas]

    def with_gradient(self) -> list[Tensor]:
        """Only for the first input: statistics, weights of a loss and the like are not differentiable."""
        first, *rest = self.inputs()
        return [first.requires_grad_(), *rest]


def total(results: Sequence[Tensor], start: Tensor) -> Tensor:
    for x in results:
        start = start + x.sum().abs().float().to(start.device)
    return start.clone()


def gradients(results: Sequence[Tensor], source: Tensor, **options: Any) -> list[Tensor]:
    roots = [x for x in results if x.requires_grad]
    return list(torch.autograd.grad(roots, source, [torch.ones_like(x) for x in roots], **options))


class Module(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class Boxed(Tensor):
    """A wrapper subclass which, like most, takes its strides from the tensor within."""

    held: Tensor

    @staticmethod
    def __new__(cls, inner: Tensor) -> Boxed:
        options = {"dtype": inner.dtype, "device": inner.device, "requires_grad": inner.requires_grad}
        boxed = compat.make_wrapper(cls, inner.shape, inner.stride(), inner.storage_offset(), **options)
        boxed.held = inner
        return boxed

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Boxed({self.held!r})"

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], *_: Any) -> Boxed:
        return Boxed(parts["held"])

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        inner_args, inner_kwargs = compat.tree_map_only(Boxed, lambda x: x.held, (args, kwargs or {}))
        results = compat.tree_map_only(Tensor, Boxed, func(*inner_args, **inner_kwargs))
        return compat.correct_aliasing(func, args, kwargs or {}, results)


@functools.cache
def mesh_on(device: str) -> Any:
    """The group moves no data, so only metadata and errors mean anything after a collective."""
    join_fake_group()
    return dist.device_mesh.init_device_mesh(device, (ranks(),))


_library = torch.library.Library("fakekernels", "FRAGMENT")  # noqa: TOR901
_library.define("sized_by(Tensor flag, Tensor[] inputs) -> Tensor")
_library.impl("sized_by", lambda flag, inputs: flag.clone(), "CompositeExplicitAutograd")
_sizers: list[Function] = []


def _fake(flag: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    _sizers[-1](*inputs)
    return torch.empty_like(flag)


torch.library.register_fake("fakekernels::sized_by", _fake, lib=_library)


def operator_sized_by(function: Function) -> Any:
    """A custom operator whose fake calls `function`, and whose real kernel does not."""
    _sizers[:] = [function]
    return torch.ops.fakekernels.sized_by.default
