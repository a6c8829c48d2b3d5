"""Stride-correct fake kernels for PyTorch. Importing this package turns them on."""

import os

from fakekernels.hooks.patch import disable, disabled, enable, is_enabled
from fakekernels.versions import VERSION as __version__

__all__ = ["__version__", "disable", "disabled", "enable", "is_enabled"]

if os.environ.get("FAKEKERNELS", "").strip().lower() not in ("0", "false", "off", "no"):
    enable()
