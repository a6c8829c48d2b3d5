"""Fused attention, by backend."""
