"""What a trace can tell of a run that never closed it.

Such a trace has a slate: one long fact of fixed size, most of which lies on a page that SQLite never writes again.
The writer overwrites it in place, which takes a microsecond, no commit and no room on the disk.
"""

import signal
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

SLATE_KEY = "slate"
FIELD_BYTES = 512
SLATE_MARK = "kprof-slate:"
BLANK_SLATE = " " * 3400 + SLATE_MARK + " " * 2 * FIELD_BYTES
RUNNING, PROBLEM = 0, FIELD_BYTES  # where each field lies after the mark


class Ending(NamedTuple):
    running: list[str]  # the kernels and host calls that had begun and not ended, each with its line; the latest first
    problem: str  # why the rest of the run could not be written
    signal: str  # the one that ended the process, if `kprof run` saw it do so
    foreseen: bool  # its last commands were run by a copy of the process, as the script had not waited for them

    @staticmethod
    def of(facts: Mapping[str, Any]) -> "Ending":
        fields = str(facts.get(SLATE_KEY, "")).partition(SLATE_MARK)[2]
        running, problem = (fields[at : at + FIELD_BYTES].strip() for at in (RUNNING, PROBLEM))
        number, commands = facts.get("signal"), [unquote(each) for each in running.split(";") if each]
        name = next((f"{each.name} ({signal.strsignal(each)})" for each in signal.Signals if each == number), "")
        return Ending(commands, unquote(problem), name, facts.get("foreseen") is True)

    @property
    def cause(self) -> str:
        """Why the trace is incomplete, if that is known."""
        if self.problem:
            return f"incomplete: the rest could not be written ({self.problem})"
        return f"incomplete: the run was killed by {self.signal}" if self.signal else ""


def escaped(text: str) -> str:
    """A reader may see half of one write and half of another, and any such mix has to be JSON."""
    return quote(text, safe=" ():,/<>", errors="replace")
