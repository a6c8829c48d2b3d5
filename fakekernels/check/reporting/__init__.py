"""Explains results: counts, small examples, repros, suggested fakes and coverage."""
