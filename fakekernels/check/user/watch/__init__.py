"""Checks the calls of a program or a test suite as it runs."""
