"""Asks torch which library serves a convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fakekernels import compat
from fakekernels.layouts.symbolic import hint, hints
from fakekernels.target import Target


def backend_of(on: Target, examples: Sequence[Tensor], window: Sequence[Any]) -> str:
    """On example values, so that the choice adds no guard. Under export, torch's switches are not the target's."""
    options = [hints(each) if isinstance(each, list) else hint(each) for each in window]
    now = compat.is_onednn_enabled(), compat.is_nnpack_enabled(), compat.is_cudnn_enabled()
    setters = compat.set_onednn_enabled, compat.set_nnpack_enabled, compat.set_cudnn_enabled
    wanted = on.onednn, on.nnpack, on.cudnn
    to_switch = [each for each, was, is_wanted in zip(setters, now, wanted, strict=True) if is_wanted and not was]
    try:
        for switch in to_switch:
            switch(True)
        return str(compat.select_conv_backend(*examples, None, *options).name)
    finally:
        for switch in to_switch:
            switch(False)
