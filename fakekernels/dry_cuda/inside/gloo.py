"""Collectives on CPU tensors. Torch's fake backend takes Gloo's place, but leaves most results as they were.

Here too, every peer is taken to send what this rank sends.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .peers import unknown

_library = torch.library.Library("c10d", "IMPL")  # noqa: TOR901


def _reduced(x: Tensor, group: Any, reduce_op: Any) -> Tensor:
    ranks, kind = group.size(), dist.ReduceOp.RedOpType(reduce_op.op())
    if kind == dist.ReduceOp.SUM:
        return x * ranks
    if kind == dist.ReduceOp.PRODUCT:
        return x**ranks
    return x * (ranks % 2) if kind == dist.ReduceOp.BXOR else x


def _all_reduce(tensors: list[Tensor], group: Any, reduce_op: Any, *_: Any) -> None:
    for x in tensors:
        x.copy_(_reduced(x, group, reduce_op))


def _reduce(tensors: list[Tensor], group: Any, reduce_op: Any, root: int, *_: Any) -> None:
    _all_reduce(tensors if root == group.rank() else [], group, reduce_op)


def _reduce_scatter(outputs: list[Tensor], inputs: list[Any], group: Any, reduce_op: Any, *_: Any) -> None:
    for output, whole in zip(outputs, inputs, strict=True):
        shares = whole.reshape(group.size(), *output.shape) if isinstance(whole, Tensor) else whole
        output.copy_(_reduced(shares[group.rank()], group, reduce_op))


def _gather(outputs: list[list[Tensor]], inputs: list[Tensor], *_: Any) -> None:
    for output in outputs[0] if outputs else ():
        output.copy_(inputs[0])


def _scatter(outputs: list[Tensor], inputs: list[list[Tensor]], group: Any, root: int, *_: Any) -> None:
    _receive("scatter", outputs[0], inputs[0][root] if root == group.rank() else None)


def _all_to_all(outputs: list[Tensor], inputs: list[Tensor], *_: Any) -> None:
    for output, sent in zip(outputs, inputs, strict=True):
        _receive("all_to_all", output, sent)


def _receive(call: str, output: Tensor, sent: Tensor | None = None) -> None:
    """A peer's integers may be sizes, so none is made up."""
    if sent is not None and sent.numel() == output.numel():
        output.copy_(sent.reshape(output.shape))
    elif output.is_floating_point() or output.is_complex() or not output.numel():
        output.zero_()
    else:
        raise unknown(call)


_FILLS: dict[str, Callable[..., None]] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _reduce,
    "reduce_scatter_": _reduce_scatter,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter,
    "_reduce_scatter_base_": lambda output, whole, *rest: _reduce_scatter([output], [whole], *rest),
    "gather_": _gather,
    "scatter_": _scatter,
    "alltoall_": _all_to_all,
    "alltoall_base_": lambda output, sent, *_: _receive("all_to_all_single", output, sent),
    "recv_": lambda tensors, *_: _receive("recv", tensors[0]),
    "recv_any_source_": lambda tensors, *_: _receive("recv", tensors[0]),
}


def _kernel(stock: Any, fill: Callable[..., None], keys: Any, *args: Any) -> Any:
    result = stock.call_boxed(keys, *args)  # It refuses what a group without Gloo refuses.
    with torch.no_grad():
        fill(*(dist.ProcessGroup.unbox(each) if _is_group(each) else each for each in args))
    done: Any = torch.futures.Future()
    done.set_result(torch.utils._pytree.tree_leaves(args[0]))  # DDP reads its buckets from the future.
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]
    return (result[0], work) if isinstance(result, tuple) else work


def _is_group(value: Any) -> bool:
    return isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup"  # type: ignore[attr-defined]


@functools.cache
def install() -> None:
    import torch.testing._internal.distributed.fake_pg

    for name, fill in _FILLS.items():
        kernel = functools.partial(_kernel, torch.library.get_kernel(f"c10d::{name}", "CPU"), fill)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That a kernel is overridden.
            _library.impl(name, kernel, "CPU", with_keyset=True)
