"""Decides whether a fake is right: the comparison, and the table of exemptions."""
