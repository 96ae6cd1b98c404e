"""A finding, or the traceback that ended the script, in the one form that the view lists."""

import re
from dataclasses import dataclass

from kprof.trace import schema
from kprof.trace.reader import Location, Trace
from kprof.tui.progress import Progress

_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9})\b.*(?:\n .*)*\n?', re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    severity: str
    kind: str
    summary: str  # on one line
    message: str
    time_ps: int
    launch: schema.Launch | None
    places: tuple[Location, ...]  # the most telling first
    finding: schema.Finding | None = None

    @property
    def look(self) -> tuple[str, str]:
        """A glyph and an ink."""
        return ("✗", "bad") if self.severity == "error" else ("!", "waiting")

    @property
    def count(self) -> int:
        return self.finding.repeats + 1 if self.finding else 1


def count_entries(progress: Progress) -> int:
    return len(progress.findings) + bool(progress.error)


def read_entry(trace: Trace, progress: Progress, index: int) -> Entry:
    """The findings come in order of time, and then the traceback."""
    if index >= len(progress.findings):
        return _traceback(progress)
    found = trace.row(schema.Finding, progress.findings[index])
    launch = trace.row(schema.Launch, found.launch_id) if found.launch_id else None
    places, summary = tuple(trace.finding_locations(found)), " ".join(found.message.split())
    return Entry(found.severity, found.kind, summary, found.message, found.time_ps, launch, places, found)


def _traceback(progress: Progress) -> Entry:
    frames = list(_FRAME.finditer(progress.error))
    places = tuple(dict.fromkeys(Location(frame[1], int(frame[2])) for frame in reversed(frames)))
    summary = " ".join(progress.error[frames[-1].end() if frames else 0 :].split())
    severity, kind = (
        ("warning", "interrupted") if progress.status == "interrupted" else ("error", f"{progress.noun} failed")
    )
    return Entry(severity, kind, summary, progress.error, progress.time_ps, None, places)
