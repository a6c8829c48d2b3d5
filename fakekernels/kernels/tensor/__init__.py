"""Operators that make, view, index, rearrange and reduce tensors."""
