"""`meta_as`: plain meta tensors get a device's results, from the rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat
from fakekernels.compat import FakeTensorMode, OpOverload, TorchDispatchMode, tree_leaves, tree_map_only
from fakekernels.dispatch.standing import directly
from fakekernels.hooks.patch import active_rules, is_enabled
from fakekernels.kernels.catalogue import rule_for
from fakekernels.meta import autocast
from fakekernels.meta.twins import have_twins, meta_of, twin_of

_NO_ANSWER = (
    compat.DynamicOutputShapeException,
    compat.DataDependentOutputException,
    compat.UnsupportedOperatorException,
)


@contextmanager
def meta_as(device: str | torch.device) -> Iterator[None]:
    """In this thread, meta tensors get the sizes, strides, dtypes and refusals of "cpu" or "cuda".

    `torch.autocast("meta")` then acts as on that device. No such device need be present.
    """
    kind = device.type if isinstance(device, torch.device) else str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f'meta_as takes "cpu" or "cuda", got {device!r}')
    if not is_enabled():
        raise RuntimeError("meta_as needs the rules, which are off; see fakekernels.enable()")
    mode = _MetaAs(torch.device("cuda", 0) if kind == "cuda" else torch.device("cpu"))
    with autocast.acting_as(mode.fake_mode, mode.device), mode:
        yield


class _MetaAs(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.fake_mode = device, FakeTensorMode(allow_fallback_kernels=False)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if types or not self._is_ours(func, tensors, kwargs.get("device")):
            return func(*args, **kwargs)
        with compat.disable_current_modes():  # An outer `meta_as`, or a counter of FLOPs, must not see the twins.
            twins = {id(x): twin_of(x, self.fake_mode, self.device) for x in tensors}
            given = {**kwargs, "device": self.device} if kwargs.get("device") else kwargs
            fake_args, fake_kwargs = tree_map_only(Tensor, lambda x: twins[id(x)], (args, given))
            try:
                with self.fake_mode:
                    result = directly(func, *fake_args, **fake_kwargs)
            except _NO_ANSWER:
                return func(*args, **kwargs)
            originals = {id(twins[id(x)]): x for x in tensors}
            for x in tensors if compat.schema_of(func).is_mutable else ():
                _follow(x, twins[id(x)])
            return tree_map_only(Tensor, lambda x: originals[id(x)] if id(x) in originals else meta_of(x), result)

    def _is_ours(self, func: Any, tensors: Sequence[Tensor], device: torch.device | None) -> bool:
        """Views are the same on every device."""
        if not isinstance(func, OpOverload) or func.is_view or torch.Tag.inplace_view in func.tags:
            return False
        if not have_twins(tensors) or (device is not None and device.type != "meta"):
            return False
        return str(func) in active_rules() and rule_for(str(func), self.device.type) is not None


def _follow(x: Tensor, twin: Tensor) -> None:
    """An out tensor may have been resized."""
    if (x.shape, x.stride()) != (twin.shape, twin.stride()):
        with torch.no_grad():
            x.set_(twin.untyped_storage(), twin.storage_offset(), twin.shape, twin.stride())
