"""Quantisation on plain integer tensors, as exported models have it."""
