"""Errors about trace files."""


class TraceError(Exception):
    """A trace cannot be read or written. The message names the file and the cause."""


class Impossible(TraceError):
    """Part of a file is nothing that kprof writes. The reader adds the name of the file to the message."""
