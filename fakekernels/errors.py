"""Errors that the command line shows as a message, without a traceback."""


class UsageError(ValueError):
    """The request cannot be carried out as written."""
