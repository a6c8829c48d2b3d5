"""Turns what a rule returns into fake tensors."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import (
    DisablePythonDispatcher,
    DisableTorchDispatch,
    in_kernel_invocation_manager,
    make_wrapper,
    set_conj,
    set_neg,
    wrap_meta,
)
from fakekernels.dispatch.caller import is_tracing
from fakekernels.dispatch.guards import examples
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Int, Ints, any_unbacked, product, times
from fakekernels.rules.results import OnHostUnlessTraced, Placed, Resized, Sparse, Spec, View, WithEffects

_META, _HOST = torch.device("meta"), torch.device("cpu")


def realise(mode: Any, device: torch.device, result: Any) -> Any:
    kind = type(result)
    if kind is Spec:
        return allocate(mode, device, result, storage_bytes(result))
    if kind is View:
        return view(mode, device, *result)
    if kind is Sparse:
        return _allocate_sparse(mode, device, result)
    if kind is OnHostUnlessTraced:
        return realise(mode, device if is_tracing() else _HOST, result.spec)
    if kind is Placed:
        return realise(mode, result.device, result.spec)
    if kind is Resized:
        return _resize(mode, *result)
    if kind is WithEffects:
        realise(mode, device, result.resized)
        return realise(mode, device, result.result)
    if kind in (tuple, list):
        return kind(realise(mode, device, each) for each in result)
    return result


class _Unchecked(Tensor):
    """Only a wrapper subclass can be given sizes, strides and a storage with no symbolic arithmetic or guard."""

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("only the metadata of this tensor is used")


def allocate(mode: Any, device: torch.device, spec: Spec, nbytes: Int | None) -> Tensor:
    """`nbytes` is what `storage_bytes` gives."""
    sizes, strides, dtype, conj, neg = spec
    with DisableTorchDispatch(), DisablePythonDispatcher():
        if nbytes is None:
            meta = torch.empty_strided(sizes, strides, dtype=dtype, device=_META)
        else:
            unchecked = make_wrapper(_Unchecked, sizes, strides, 0, dtype=dtype, device=_META, storage_size=nbytes)
            meta = Tensor.detach(unchecked)
    if conj:
        set_conj(meta, True)
    if neg:
        set_neg(meta, True)
    return wrap_meta(mode, meta, device)


def view(mode: Any, device: torch.device, base: Tensor, sizes: Ints, strides: Ints, offset: Int) -> Tensor:
    with in_kernel_invocation_manager(mode), DisablePythonDispatcher():
        meta = Tensor.as_strided(base, sizes, strides, offset)
    return wrap_meta(mode, meta, device)


def _allocate_sparse(mode: Any, device: torch.device, result: Sparse) -> Tensor:
    sizes, dtype, sparse_dim = result
    with DisableTorchDispatch(), DisablePythonDispatcher():
        indices = torch.empty(sparse_dim, 0, dtype=torch.int64, device=_META)
        values = torch.empty(0, *sizes[sparse_dim:], dtype=dtype, device=_META)
        meta = torch.sparse_coo_tensor(indices, values, list(sizes), is_coalesced=True, check_invariants=False)
    return wrap_meta(mode, meta, device)


def storage_bytes(spec: Spec) -> torch.SymInt | None:
    """Those of a dense symbolic tensor, for which `empty_strided` is slow and adds guards. None for any other."""
    symbols = [size for size in spec.sizes if type(size) is not int]
    if not symbols or any_unbacked(*symbols, *spec.strides):
        return None
    is_always_empty = any(size == 0 for size in spec.sizes if type(size) is int)
    if not is_always_empty and not _is_dense(tuple(examples(spec.sizes)), tuple(examples(spec.strides))):
        return None
    count = times(product(symbols), spec.dtype.itemsize * math.prod(size for size in spec.sizes if type(size) is int))
    return count if isinstance(count, torch.SymInt) else None


@functools.lru_cache(maxsize=1024)
def _is_dense(sizes: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return dense.is_dense([size or 1 for size in sizes], strides)


def _resize(mode: Any, tensor: Tensor, spec: Spec) -> Tensor:
    # set_ grows the storage like resize_, which refuses to give a symbolic tensor plain sizes.
    # It also asks whether sizes are 0 or 1, on which the given strides do not depend.
    unguarded = mode.shape_env.suppress_guards() if mode.shape_env else contextlib.nullcontext()
    with unguarded, in_kernel_invocation_manager(mode), DisablePythonDispatcher(), torch.no_grad():
        tensor.set_(tensor.untyped_storage(), tensor.storage_offset(), spec.sizes, spec.strides)
    if spec.conj:
        set_conj(tensor, True)
    return tensor
