"""Holds the patch against stock where a call is in a branch, a DTensor, an export and so on."""
