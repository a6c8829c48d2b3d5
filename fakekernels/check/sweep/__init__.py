"""Checks torch's own operators, on samples and their variants."""
