"""Shortcuts through torch's tracing, which change no result.

They pass over steps of torch's and read its objects' private attributes, so they run only on the tested releases. That
is also why they spell torch's private names themselves: where one has gone, they are off and the rules stay on.
"""
