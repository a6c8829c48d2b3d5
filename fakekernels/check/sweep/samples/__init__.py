"""Our own samples, for the calls that OpInfo does not make."""

from fakekernels.check.sweep.samples import cuda, fused, layers, lists, namespaces, scalars, spectral
from fakekernels.check.sweep.samples.base import OWN_SOURCES

__all__ = ["OWN_SOURCES"]
