"""Where measurements are kept. A checkout holds its own; an installed package is never written to."""

from __future__ import annotations

import os
from pathlib import Path

from fakekernels.errors import UsageError
from fakekernels.versions import VERSION

PACKAGE = Path(__file__).parents[1]


def is_checkout() -> bool:
    return (PACKAGE.parent / ".ci" / "run").exists()


def users_copy(shipped: Path) -> Path:
    """What takes the place of a file or folder of the package, once the user has measured it anew."""
    if is_checkout() or not shipped.is_relative_to(PACKAGE):
        return shipped
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return home / "fakekernels" / VERSION / shipped.relative_to(PACKAGE)


def to_read(shipped: Path) -> Path:
    return own if (own := users_copy(shipped)).exists() else shipped


def to_write(shipped: Path) -> Path:
    if (own := users_copy(shipped)) != shipped:
        try:
            own.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {own}: {error.strerror}. XDG_DATA_HOME chooses another folder") from None
    return own
