"""Which of two faults is the worse."""

from __future__ import annotations

from fakekernels.check.model.verdict import Kind

_GRAVITY = {Kind.ERROR_TYPE: 0, Kind.UNIT_STRIDE: 1, Kind.TOO_LENIENT: 1, Kind.MISSING: 3, Kind.TOO_STRICT: 3}


def gravity(kind: Kind) -> int:
    """A valid call that cannot be traced is worst, and wrong metadata comes next. Any refusal is as good as another."""
    return _GRAVITY.get(kind, 2)
