"""Holds fake kernels against the real ones.

`sweep`, `user` and `recordings` are three products, and none imports another. The other folders are what they share.
"""
