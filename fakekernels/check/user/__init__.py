"""Checks users' operators and programs: `crosscheck`, `audit`, `run` and the pytest plugin."""
