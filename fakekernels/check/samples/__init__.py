"""Our own samples, for the calls that OpInfo does not make."""

from fakekernels.check.samples import spectral  # noqa: F401
from fakekernels.check.samples.base import OWN_SOURCES

__all__ = ["OWN_SOURCES"]
