"""Holds fake kernels against the real ones.

Each folder imports only from those before it: model, runners, inputs, verdicts, storage, reporting, drivers.
"""
