"""The functional collectives."""
