"""Composites whose C++ asks about a size that depends on data, or fixes a symbolic one. No rule can stand in for them.

Under export alone, each gets a Python composite for those calls. Elsewhere the error is a graph break, and eager runs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook
from fakekernels.layouts.premises import is_known
from fakekernels.layouts.symbolic import examples, is_unbacked

aten = torch.ops.aten
_COMPOSITE = compat.DispatchKey.CompositeImplicitAutograd


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if training and mean is not None:  # Eager leaves the statistics as they are after an empty batch.
        compat.check(x.numel() > 0, lambda: "an exported batch norm cannot update its statistics from an empty batch")
    return aten.native_batch_norm.default(x, weight, bias, mean, variance, training, momentum, eps)[0]


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Any:
    """Without matrix products, which eager takes above 25 rows, and which differ by rounding."""
    return aten._cdist_forward.default(x1, x2, p, 2)


def kron(x: Tensor, other: Tensor) -> Tensor:
    ndim = max(x.ndim, other.ndim)
    ones, others = ([1] * (ndim - each.ndim) + list(each.shape) for each in (x, other))
    spread = x.reshape([n for size in ones for n in (size, 1)]) * other.reshape(
        [n for size in others for n in (1, size)]
    )
    return spread.contiguous().view([one * another for one, another in zip(ones, others, strict=True)])


def tensordot(x: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    ones, others = [dim % x.ndim for dim in dims_self], [dim % other.ndim for dim in dims_other]
    for one, another in zip(ones, others, strict=True):
        if is_known(other.shape[another] == 1):  # Eager broadcasts a contracted dim.
            x = x.sum(one, keepdim=True, dtype=x.dtype)
        elif is_known(x.shape[one] == 1):
            other = other.sum(another, keepdim=True, dtype=other.dtype)
        compat.check(x.shape[one] == other.shape[another], lambda: "the contracted dims of tensordot differ in size")
    rows = [dim for dim in range(x.ndim) if dim not in ones]
    columns = [dim for dim in range(other.ndim) if dim not in others]
    product = _matrix(x, rows, ones) @ _matrix(other, others, columns)
    return product.view([*(x.shape[dim] for dim in rows), *(other.shape[dim] for dim in columns)])


def _matrix(x: Tensor, rows: list[int], columns: list[int]) -> Tensor:
    sizes = [math.prod(x.shape[dim] for dim in dims) for dims in (rows, columns)]
    return x.permute(rows + columns).clone(memory_format=torch.contiguous_format).view(sizes)


def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        x, indices, dim = x.reshape(-1), indices.reshape(-1), 0
    at = dim % x.ndim
    common = torch.broadcast_shapes(*([*each.shape[:at], 1, *each.shape[at + 1 :]] for each in (x, indices)))
    x, indices = (each.expand(*common[:at], each.shape[at], *common[at + 1 :]) for each in (x, indices))
    return x.gather(at, torch.where(indices < 0, indices + x.shape[at], indices))


def max_pool1d(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return aten.max_pool1d_with_indices.default(x, *args, **kwargs)[0]


def linalg_multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """In the cheapest order for the example sizes."""
    widths = examples([1 if tensors[0].ndim == 1 else tensors[0].shape[0], *(x.shape[-1] for x in tensors)])
    widths[-1] = 1 if tensors[-1].ndim == 1 else widths[-1]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        splits = range(start + 1, stop)
        area = widths[start] * widths[stop]
        return min(
            ((cheapest(start, at)[0] + cheapest(at, stop)[0] + area * widths[at], at) for at in splits), default=(0, 0)
        )

    def product(start: int, stop: int) -> Tensor:
        at = cheapest(start, stop)[1]
        return product(start, at) @ product(at, stop) if at else tensors[start]

    return product(0, len(tensors))


def _with_elements(stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For those that choose another kernel, with another layout, for an empty tensor. The program then refuses one."""
    for size in (size for x in args if isinstance(x, Tensor) for size in x.shape if is_unbacked(size)):
        compat.check(size > 0, lambda: "this exported call takes no empty tensor")
    return stock(*args, **kwargs)


def _pad_chunks(tensors: Sequence[Tensor], dim: int, count: int) -> list[Tensor]:
    """For `_chunk_cat`, without asking whether there is anything to pad."""
    chunks = []
    for x in tensors:
        rows = (x.shape[dim] + count - 1) // count
        padded = aten.constant_pad_nd.default(x, [0, 0] * (x.ndim - dim - 1) + [0, count - 1])
        whole = padded.narrow(dim, 0, rows * count).clone(memory_format=torch.contiguous_format)
        chunks.append(whole.view(*x.shape[:dim], count, rows * math.prod(x.shape[dim + 1 :])))
    return chunks


def _any_symbolic(*tensors: Tensor) -> bool:
    return any(map(compat.has_symbolic_sizes, tensors))


def _is_symbolic_chain(tensors: Sequence[Tensor]) -> bool:
    is_chain = len(tensors) > 2 and all(x.ndim == 2 for x in tensors[1:-1])
    return is_chain and {tensors[0].ndim, tensors[-1].ndim} <= {1, 2} and _any_symbolic(*tensors)


# The calls that the C++ accepts, and of which it would fix a size.
_FIXES_A_SIZE: dict[OpOverload, Callable[..., bool]] = {
    aten.kron.default: _any_symbolic,
    aten.linalg_multi_dot.default: _is_symbolic_chain,
    aten.max_pool1d.default: lambda x, *_: x.ndim > 0 and isinstance(x.shape[-1], torch.SymInt),
    aten.take_along_dim.default: lambda x, indices, *_: x.ndim == indices.ndim > 0 and _any_symbolic(x, indices),
}


def _run(op: OpOverload, stock: Callable[..., Any], ours: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_exporting():
        return stock(*args, **kwargs)
    if op in _FIXES_A_SIZE and _FIXES_A_SIZE[op](*args):
        return ours(*args, **kwargs)
    try:
        return stock(*args, **kwargs)
    except compat.GuardOnDataDependentSymNode:
        return ours(*args, **kwargs)


def install(choice: Choice, edits: Edits) -> None:
    composites: list[Any] = [batch_norm, cdist, kron, linalg_multi_dot, max_pool1d, take_along_dim, tensordot]
    named = {each.__name__: each for each in composites}
    for name in (*named, "cross_entropy_loss", "nll_loss_nd", "scaled_dot_product_attention"):
        op = getattr(aten, name).default
        stock = op.py_kernels.get(_COMPOSITE) or functools.partial(compat.kernel_caller_of(op), _COMPOSITE)
        ours = named.get(name) or functools.partial(_with_elements, stock)
        edits.on_undo(compat.dispatch_cache_of(op).clear)
        edits.set_item(op.py_kernels, _COMPOSITE, functools.partial(_run, op, stock, ours))
        compat.dispatch_cache_of(op).clear()
    stock_scale, stock_pad = compat.current("upsampling_scale"), compat.current("pad_chunks")

    def pad_chunks(tensors: list[Tensor], dim: int, num_chunks: int) -> Any:
        is_dynamic = torch.compiler.is_exporting() and any(isinstance(x.shape[dim], torch.SymInt) for x in tensors)
        return (_pad_chunks if is_dynamic else stock_pad)(tensors, dim, num_chunks)

    def upsampling_scale(in_size: Any, out_size: Any, align_corners: bool, scale: Any = None) -> Any:
        """A single row is at 0, whatever the scale."""
        if align_corners and isinstance(out_size, torch.SymInt) and torch.compiler.is_exporting():
            out_size = out_size if is_known(out_size > 1) else torch.sym_max(out_size, 2)
        return stock_scale(in_size, out_size, align_corners, scale)

    edits.replace("upsampling_scale", upsampling_scale)
    edits.replace("pad_chunks", pad_chunks)


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
            return torch.kron(x[keep], x)

    x = torch.randn(5)
    program = torch.export.export(Model(), (x, torch.arange(5) < 3))
    torch.testing.assert_close(program.module()(x, x > 0), Model()(x, x > 0))


HOOK = Hook(
    "export_composites",
    WORKAROUND,
    install,
    edits="the Python dispatcher's composites, the scale of upsampling, and the padding of _chunk_cat",
    why="Export fails where they ask about a size that depends on data, and some fix the sizes that they get.",
    waits_for=compat.EXPORT,
    repro=repro,
)
