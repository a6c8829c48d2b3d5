"""Stride-correct fake kernels for PyTorch. Importing this package turns them on; importing its layouts does not."""

import importlib
from typing import TYPE_CHECKING, Any

from fakekernels.hooks.patch import disable, disabled, enable, is_enabled
from fakekernels.hooks.patch import is_switched_off as _is_switched_off
from fakekernels.importing import act_unless_for_layouts as _act_unless_for_layouts
from fakekernels.versions import VERSION as __version__

if TYPE_CHECKING:
    from fakekernels import layouts, testing
    from fakekernels.check.user.crosscheck import crosscheck
    from fakekernels.meta.mode import meta_as

__all__ = ["__version__", "crosscheck", "disable", "disabled", "enable", "is_enabled", "layouts", "meta_as", "testing"]


def __getattr__(name: str) -> Any:
    """The checker needs sympy and Dynamo, so it is loaded on first use."""
    if name == "crosscheck":
        return importlib.import_module("fakekernels.check.user.crosscheck").crosscheck
    if name == "meta_as":
        return importlib.import_module("fakekernels.meta.mode").meta_as
    if name in ("layouts", "testing"):
        return importlib.import_module(f"fakekernels.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not _is_switched_off("FAKEKERNELS"):
    _act_unless_for_layouts(enable)
