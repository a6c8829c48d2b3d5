"""Keeps code from changing the user's files and from reaching servers, with no privilege and no namespace.

A tracer leads each system call that names a file into an overlay, and Landlock refuses any write that misses it.
A dry Python loads this package before torch and under another name, so it imports only itself and the standard library.
"""
