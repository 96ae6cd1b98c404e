"""How far the run has come and how it ended: the facts that do not depend on the cursor."""

import re
from dataclasses import dataclass
from typing import Literal

from kprof.trace import schema
from kprof.trace.reader import Location, Trace

Status = Literal["running", "finished", "failed", "interrupted", "killed", "incomplete"]

_TRACEBACK_LINE = re.compile(r'^  File "(.+)", line (\d{1,9})\b', re.MULTILINE)
_ENDINGS: dict[str, Status] = {"complete": "finished", "failed": "failed", "interrupted": "interrupted"}


@dataclass(frozen=True)
class Progress:
    status: Status = "incomplete"
    exit_status: int | None = None
    kernels: int = 0
    launches_queued: bool = False
    time_ps: int = 0
    error: str = ""
    findings: tuple[int, ...] = ()  # their ids in order of time: a NaN is recorded later than it was made
    worst_finding: schema.Finding | None = None
    last_output: str = ""
    commands: int = 0  # submitted
    unfinished_commands: int = 0
    failed_at: Location | None = None  # the innermost line of the traceback whose file the trace holds
    noun: str = "script"  # what was run

    @property
    def why_no_kernels(self) -> str:
        as_numpy = ", as numpy() does" * (self.noun == "script")
        if self.status == "running" and self.launches_queued:
            return f"Kernels are queued. Simulated time passes when the {self.noun} next waits{as_numpy}."
        if self.status == "running":
            return f"No kernels yet: the {self.noun} is still running."
        if self.status == "finished":
            lazy = " Tensors are lazy: realize(), numpy() or item() runs them." * (self.noun == "script")
            return f"The {self.noun} launched no kernels.{lazy}"
        return "The run ended before its first kernel."


def read_progress(trace: Trace, live: bool, exit_status: int | None) -> Progress:
    """`live` says that this process started the script, and so knows whether it still runs."""
    with trace.snapshot():
        worst = trace.rows(schema.Finding, "ORDER BY severity != 'error', time_ps, id LIMIT 1")
        tail = "".join(row.text for row in reversed(trace.rows(schema.Output, "ORDER BY id DESC LIMIT 4")))
        return Progress(
            status=_status(trace.status, live, exit_status),
            exit_status=exit_status,
            kernels=trace.kernel_count,
            launches_queued=bool(
                trace.scalar("SELECT 1 FROM commands WHERE start_ps IS NULL AND kind = 'launch' LIMIT 1")
            ),
            time_ps=trace.time_ps,
            error=trace.error,
            findings=tuple(id for (id,) in trace.select("SELECT id FROM findings ORDER BY time_ps, id")),
            worst_finding=worst[0] if worst else None,
            last_output=last_line(tail),
            commands=trace.scalar("SELECT coalesce(max(id), 0) FROM commands"),
            unfinished_commands=trace.scalar("SELECT count(*) FROM commands WHERE end_ps IS NULL"),
            failed_at=_failed_at(trace) if trace.status == "failed" else None,
            noun=noun(trace),
        )


def noun(trace: Trace) -> str:
    """What the user calls the thing that was run."""
    return "model" if trace.target.lower().endswith((".onnx", ".pt2")) else "script"


def worded(sentence: str, trace: Trace) -> str:
    """A fixed sentence about the script, as it reads for this trace."""
    return re.sub(r"\bscript\b", noun(trace), sentence)


def last_line(text: str) -> str:
    """A carriage return ends a line too, as progress bars use it."""
    return text.rstrip().replace("\r", "\n").rpartition("\n")[2]


def _failed_at(trace: Trace) -> Location | None:
    places = (Location(file, int(number)) for file, number in reversed(_TRACEBACK_LINE.findall(trace.error)))
    return next((where for where in places if trace.file_text(where.file)), None)


def _status(recorded: str, live: bool, exit_status: int | None) -> Status:
    if exit_status is not None and exit_status < 0:
        return "killed"
    if exit_status and recorded != "interrupted":
        return "failed"
    return _ENDINGS.get(recorded, "running" if live and exit_status is None else "incomplete")
