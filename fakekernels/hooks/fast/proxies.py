"""Finds a tracer's modes, and sets its proxy mode aside, at less cost than torch's own functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import _ops

_PROXY = torch._C._TorchDispatchModeKey.PROXY
_get_mode, _set_mode, _unset_mode = (
    torch._C._get_dispatch_mode,
    torch._C._set_dispatch_mode,
    torch._C._unset_dispatch_mode,
)
has_function_mode = torch._C._is_torch_function_mode_enabled
_PRE_DISPATCH_MODES = "_ModeStackStateForPreDispatch__infra_modes"
_AT = 0  # The proxy mode's place among those.

getattr(_ops._mode_stack_state_for_pre_dispatch, _PRE_DISPATCH_MODES)  # The import fails if it has gone.


def active_proxy_mode() -> Any:
    return getattr(_ops._mode_stack_state_for_pre_dispatch, _PRE_DISPATCH_MODES)[_AT] or _get_mode(_PROXY)


def without_proxy_mode(mode: Any, function: Callable[..., Any], /, *args: Any) -> Any:
    """For a function that calls no operator. Torch's way empties the dispatch cache of each one that export has met."""
    modes = getattr(_ops._mode_stack_state_for_pre_dispatch, _PRE_DISPATCH_MODES)
    if modes[_AT] is mode:
        try:
            modes[_AT] = None
            return function(*args)
        finally:
            modes[_AT] = mode
    _unset_mode(_PROXY)
    try:
        return function(*args)
    finally:
        _set_mode(mode)
