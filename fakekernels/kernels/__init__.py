"""The rules, one file a family. Importing a file enters its rules in the registry."""

from fakekernels.kernels import factorisations, fft, solves  # noqa: F401
