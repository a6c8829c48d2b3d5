"""Our own samples, for the calls that OpInfo does not make."""

from fakekernels.check.samples import fused, layers, scalars, spectral
from fakekernels.check.samples.base import OWN_SOURCES

__all__ = ["OWN_SOURCES"]
