"""Runs a call: on the real kernel, on fake tensors, as a trace or compiled; and in worker processes."""
