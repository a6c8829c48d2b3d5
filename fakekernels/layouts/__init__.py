"""Stride arithmetic on ints and SymInts. It knows no operator. Only the named layouts below are public."""

from fakekernels.layouts.named import channels_last, column_major, contiguous, elementwise, like, suggested

__all__ = ["channels_last", "column_major", "contiguous", "elementwise", "like", "suggested"]
