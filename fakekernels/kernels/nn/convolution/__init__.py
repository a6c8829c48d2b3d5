"""Convolution, by device and backend."""
