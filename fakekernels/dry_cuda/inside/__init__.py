"""What runs inside a dry program. It is loaded by its path, so it imports nothing else of fakekernels."""
