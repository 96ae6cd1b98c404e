"""Errors about trace files."""


class TraceError(Exception):
    """A trace cannot be read or written. The message names the file and the cause."""


class NotYet(TraceError, IndexError):
    """A trace that is still written lacks a kernel. It may have shown it before, ahead of the run."""


class QueryError(TraceError):
    """SQLite refused a user's SQL, or failed to run it. The message is SQLite's, with the tables that there are."""


class Impossible(TraceError):
    """Part of a file is nothing that kprof writes. The reader adds the name of the file to the message."""
