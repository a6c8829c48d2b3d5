"""Explains findings: small examples, repros and counts."""
