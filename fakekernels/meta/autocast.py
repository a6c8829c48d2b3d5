"""`torch.autocast("meta")` within `meta_as`.

Torch has no autocast state or dispatch key for meta tensors, so those of a device that nobody has stand in. Each
operator's casts are read off the real autocast, which is run on fake tensors.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import DispatchKey, OpOverload, TorchDispatchMode, tree_leaves, tree_map_only
from fakekernels.hooks.edits import Edits
from fakekernels.meta.twins import have_twins, twin_of
from fakekernels.schemas import dotted, find_overload

_STAND_IN, _KEY = "ipu", "AutocastIPU"
_DEFAULT_DTYPES = {"cpu": torch.bfloat16, "cuda": torch.float16}
_TAKING_A_DEVICE = ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype")


class _Thread(threading.local):
    acting: tuple[Any, torch.device] | None = None  # A fake mode, and the device that meta stands for.


_thread, _lock, _blocks, _edits = _Thread(), threading.Lock(), set[object](), Edits()


@contextmanager
def acting_as(fake_mode: Any, device: torch.device) -> Iterator[None]:
    before, dtype, block = _thread.acting, torch.get_autocast_dtype(_STAND_IN), object()
    try:
        with _lock:
            if not _blocks:
                _install()
            _blocks.add(block)
        _thread.acting = fake_mode, device
        torch.set_autocast_dtype(_STAND_IN, _DEFAULT_DTYPES[device.type])
        with compat.IncludeDispatchKeyGuard(getattr(DispatchKey, _KEY)):
            yield
    finally:
        torch.set_autocast_dtype(_STAND_IN, dtype)
        _thread.acting = before
        with _lock:
            _blocks.discard(block)
            if not _blocks:
                _edits.undo()


def _install() -> None:
    _kernels()
    for name in _TAKING_A_DEVICE:
        _edits.set_attribute(torch, name, _renaming(getattr(torch, name)))
    _edits.set_attribute(torch.autocast, "__init__", _renaming(torch.autocast.__init__))
    _edits.set_attribute(torch.amp, "is_autocast_available", _renaming(torch.amp.is_autocast_available))


def _renaming(function: Callable[..., Any]) -> Callable[..., Any]:
    def rename(value: Any) -> Any:
        return _STAND_IN if _thread.acting and type(value) is str and value == "meta" else value

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        return function(*map(rename, args), **{name: rename(value) for name, value in kwargs.items()})

    return renamed


@functools.cache
def _kernels() -> tuple[torch.library.Library, ...]:
    """They stay registered, as no call outside `meta_as` carries their key."""
    fallback, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")  # noqa: TOR901
    fallback.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in {*compat.registrations_for_key("AutocastCPU"), *compat.registrations_for_key("AutocastCUDA")}:
        if name.startswith("aten::"):
            library.impl(name, functools.partial(_autocast, find_overload(dotted(name))), _KEY)
    return fallback, library


class _Casts(TorchDispatchMode):
    """Notes the dtypes that the arguments are converted to before anything else happens."""

    def __init__(self) -> None:
        super().__init__()
        self.dtypes: dict[int, torch.dtype] = {}
        self._has_begun = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self._has_begun |= func not in (torch.ops.aten._to_copy.default, torch.ops.prim.device.default)
        if not self._has_begun and isinstance(result, Tensor):
            self.dtypes.setdefault(id(args[0]), result.dtype)
        return result


def _autocast(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    dtype = torch.get_autocast_dtype(_STAND_IN)
    with compat.SetExcludeDispatchKeyGuard(getattr(DispatchKey, _KEY), True):
        if not _thread.acting or not have_twins(tensors):
            return op(*args, **kwargs)
        mode, device = _thread.acting
        with compat.disable_current_modes():
            twins = {id(x): twin_of(x, mode, device) for x in tensors}
            fake_args, fake_kwargs = tree_map_only(Tensor, lambda x: twins[id(x)], (args, kwargs))
            with mode, _real_autocast(device.type, dtype), _Casts() as casts:
                expected = iter(each for each in tree_leaves(op(*fake_args, **fake_kwargs)) if isinstance(each, Tensor))
        args, kwargs = tree_map_only(
            Tensor, lambda x: x.to(casts.dtypes.get(id(twins[id(x)]), x.dtype)), (args, kwargs)
        )
        # Some policies pass a dtype instead of casting.
        return tree_map_only(Tensor, lambda x: x.to(next(expected).dtype), op(*args, **kwargs))


@contextmanager
def _real_autocast(device: str, dtype: torch.dtype) -> Iterator[None]:
    """`torch.autocast` would switch itself off where the device is absent."""
    was_enabled, old_dtype = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    try:
        torch.set_autocast_enabled(device, True)
        torch.set_autocast_dtype(device, dtype)
        yield
    finally:
        torch.set_autocast_enabled(device, was_enabled)
        torch.set_autocast_dtype(device, old_dtype)
