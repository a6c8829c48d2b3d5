"""Replays and compares recordings. No real kernel runs."""
