"""Losses and their backwards."""
