"""Holds fake kernels against the real ones."""
