"""Has each Python that a program starts do something first, by a `sitecustomize` on its path."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

HOOK = Path(__file__).parent / "site" / "sitecustomize.py"
# The variables that it obeys.
PROTECT, DRY, MEMORY, PATCH, WATCH = (
    f"FAKEKERNELS_STARTUP_{each}" for each in ("PROTECT", "DRY", "MEMORY", "PATCH", "WATCH")
)


def with_hook(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, and the PYTHONPATH that brings them to bear."""
    others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each and each != str(HOOK.parent)]
    return {**variables, "PYTHONPATH": os.pathsep.join([str(HOOK.parent), *others])}
