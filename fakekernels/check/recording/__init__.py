"""Recordings: real kernels' outcomes, saved so that fakes can be held against them without the device."""
