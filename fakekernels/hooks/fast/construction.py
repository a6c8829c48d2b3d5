"""Makes a plain FakeTensor from a blank, without parsing arguments or setting each attribute."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConfig, FakeTensorMode

from fakekernels.hooks.edits import Edits

_META = torch.device("meta")
_make_subclass = Tensor._make_subclass
_warn_on_data_ptr = torch._C._set_warn_deprecated_on_mutable_data_ptr
_throw_on_data_ptr = torch._C._set_throw_on_mutable_data_ptr


def install(edits: Edits) -> None:
    stock = FakeTensor.__new__
    blanks: dict[torch.device, dict[str, Any]] = {}  # The attributes that torch gave the first fake on each device.

    @functools.wraps(stock)
    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if cls is not FakeTensor or len(args) != 3 or FakeTensorConfig.debug or (kwargs and _says_more(kwargs)):
            return stock(cls, *args, **kwargs)
        mode, meta, device = args
        if type(mode) is not FakeTensorMode or type(device) is not torch.device or meta.device != _META:
            return stock(cls, *args, **kwargs)
        if (blank := blanks.get(device)) is None:
            fake = stock(cls, mode, meta, device)
            if device != _META and fake.fake_device == device:  # Without an index, it means the current one.
                blanks[device] = {**vars(fake), "fake_mode": None}
            return fake
        fake = _make_subclass(cls, meta, meta.requires_grad, dispatch_device=True, device_for_backend_keys=device)
        (_warn_on_data_ptr if mode._allow_unsafe_data_ptr_access else _throw_on_data_ptr)(fake)
        fake.__dict__.update(blank, fake_mode=mode)
        return fake

    edits.set_attribute(FakeTensor, "__new__", staticmethod(new))


def _says_more(kwargs: dict[str, Any]) -> bool:
    return any(value is not None or name not in ("pytype", "dispatch_keys") for name, value in kwargs.items())
