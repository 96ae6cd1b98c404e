"""What each program of a launch is doing at an instant."""

from dataclasses import astuple, dataclass

import numpy as np

from kprof.trace import schema
from kprof.trace.reader import Location, Trace
from kprof.trace.spans import WAITS, Kind

#: Of a larger grid, a state lists the resident programs and this many of the queued and of the finished.
LISTED_PROGRAMS = 256


@dataclass(frozen=True)
class GreenletState:
    launch_id: int
    pe: int  # for a queued program, the PE that it went on to get
    program: int
    state: str  # queued, running, waiting, done, failed
    source: Location | None
    waits_for: str = ""  # `DMA read of w.proj`
    until_ps: int | None = None  # when the wait ends


@dataclass(frozen=True)
class ProgramCounts:
    queued: int = 0
    resident: int = 0
    finished: int = 0

    def __add__(self, other: "ProgramCounts") -> "ProgramCounts":
        return ProgramCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


def greenlets_at(trace: Trace, launch: schema.Launch, time_ps: int) -> tuple[list[GreenletState], ProgramCounts]:
    """The programs of a running launch, in order, and how many there are in each stage."""
    index = trace.chunk_index(launch, "programs")
    near = [id for id, start_ps, end_ps, _ in index if start_ps <= time_ps < end_ps]
    earlier = [(id, count) for id, _, end_ps, count in index if end_ps <= time_ps]
    later = [id for id, start_ps, _, _ in index if start_ps > time_ps]
    loaded = near + [id for id, _ in earlier[-1:]] + later[:1]
    if not loaded:
        return [], ProgramCounts(queued=launch.programs)

    programs = np.concatenate([trace.chunk(launch, id) for id in loaded])
    programs = programs[np.argsort(programs["program"])]
    queued = programs[programs["start_ps"] > time_ps]
    finished = programs[programs["end_ps"] <= time_ps]
    resident = programs[(programs["start_ps"] <= time_ps) & (programs["end_ps"] > time_ps)]

    def plain(row: np.void, state: str, source_id: int | None) -> GreenletState:
        return GreenletState(launch.id, int(row["pe"]), int(row["program"]), state, trace.location(source_id))

    states = [plain(row, "queued", launch.source_id) for row in queued[:LISTED_PROGRAMS]]
    states += [
        plain(row, "done" if row["kind"] == Kind.DONE else "failed", int(row["source_id"]))
        for row in finished[-LISTED_PROGRAMS:]
    ]
    current = _current_spans(trace, launch, time_ps)
    for row in resident:
        span = current.get(int(row["program"]))
        if span is None or span["kind"] == Kind.CPU:
            states.append(plain(row, "running", launch.source_id if span is None else int(span["source_id"])))
        else:
            states.append(_waiting(trace, launch, span))

    done = len(finished) + sum(count for _, count in earlier[:-1])
    counts = ProgramCounts(launch.programs - done - len(resident), len(resident), done)
    return sorted(states, key=lambda state: state.program), counts


def argument_names(trace: Trace, launch: schema.Launch) -> dict[int, str]:
    """The name of the buffer at each argument position of a launch."""
    sql = "SELECT position, name FROM accesses JOIN buffers ON buffers.id = buffer_id WHERE command_id = ?"
    return dict(trace.select(sql, launch.command_id))


def _current_spans(trace: Trace, launch: schema.Launch, time_ps: int) -> dict[int, np.void]:
    """For each resident program its CPU command or its wait: between them they cover its whole life."""
    rows = trace.detail(launch, at_ps=time_ps)
    own = np.isin(rows["kind"], [Kind.CPU, *WAITS]) & (rows["start_ps"] <= time_ps) & (rows["end_ps"] > time_ps)
    return {int(row["program"]): row for row in rows[own]}


def _waiting(trace: Trace, launch: schema.Launch, span: np.void) -> GreenletState:
    what = WAITS[Kind(span["kind"])]
    if span["arg"] >= 0:
        what += f" of {argument_names(trace, launch).get(int(span['arg']), '?')}"
    elif span["op"]:
        what += f" {trace.row(schema.Name, int(span['op'])).text}"
    source = trace.location(int(span["source_id"]))
    return GreenletState(launch.id, int(span["pe"]), int(span["program"]), "waiting", source, what, int(span["end_ps"]))
