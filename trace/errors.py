"""Errors about trace files."""


class TraceError(Exception):
    """A trace cannot be read or written. The message names the file and the cause."""
