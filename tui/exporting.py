"""Exporting from the debugger, off the screen's thread."""

import os
from pathlib import Path

from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace


def export_target(typed: str) -> Path:
    """The file that the user named, if an export can go there."""
    from kprof.trace.export import check_target  # late: protobuf would slow the first screen

    if not typed.strip():
        raise TraceError("Name a file to write.")
    target = Path(os.path.expanduser(typed.strip()))
    check_target(target)
    return target


def write_export(shown: Trace, target: Path) -> None:
    """Through a connection of its own, so that the screen's queries do not queue up behind it."""
    from kprof.trace.export import export

    with shown.apart() as trace:
        export(trace, target)
