"""Making the trace of a run that stands still whole up to that instant, with rows that are taken back afterwards."""

import itertools
import linecache
from collections.abc import Iterable, Iterator
from typing import Any

from kprof.engine.sim.detail import RAW_ROW, Detail
from kprof.engine.sim.machine import Execution, Machine
from kprof.engine.sim.program import Program
from kprof.trace import schema, spans
from kprof.trace.spans import Kind

Streams = dict[str, bytearray]

_ids = itertools.count(1 << 40)  # apart from those of lasting rows, and never used twice: readers cache chunks


def rows_at(machine: Machine, time_ps: int, paths: Iterable[str]) -> list[tuple[Any, ...]]:
    """What running launches have yet to write, and the source files among `paths` that are not embedded."""
    missing = [path for path in dict.fromkeys(paths) if not machine.recorder.embeds(path)]
    files = [schema.File(next(_ids), path, "".join(linecache.getlines(path))) for path in missing]
    dispatch_ps = machine.costs.dispatch_ps
    return [*files, *(chunk for execution in machine.executions for chunk in _chunks(execution, time_ps, dispatch_ps))]


class Glimpse:
    """The same for launches that take long, from another thread and while they run.

    It leaves live tiles out: a scratchpad counts the references to them, so looking could change the run.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._seen: set[int] = set()
        self._streams: list[tuple[Detail, Streams]] = []
        self._rows: list[tuple[Any, ...]] = []

    def __call__(self) -> list[tuple[Any, ...]]:
        machine, seen = self._machine, self._seen
        self._seen = {execution.number for execution in list(machine.executions)}
        if not seen & self._seen:
            self._streams, self._rows = [], []
            return []
        time_ps = max([int(machine.env.now), *(program.now_ps for program in machine.programs())])
        streams = [(each.detail, _streams(each, time_ps)) for each in list(machine.executions) if each.number in seen]
        if streams != self._streams:
            chunks = [chunk for detail, packed in streams for chunk in _encoded(detail, packed)]
            reached = schema.Meta("time_ps", str(max(time_ps, machine.recorder.time_ps)))
            self._streams, self._rows = streams, [*chunks, reached]
        return self._rows


def _chunks(execution: Execution, time_ps: int, dispatch_ps: int) -> Iterator[schema.Chunk]:
    streams, occupied = _streams(execution, time_ps), execution.detail.occupied_at(time_ps)
    for program in execution.resident.values():
        if not program.blocked and program.program not in occupied and program.now_ps <= time_ps + dispatch_ps:
            # It is dispatching a command, whose row comes once that is issued.
            streams["spans"] += _row(program, Kind.CPU, time_ps, time_ps)
        streams["tiles"] += program.pad.rows_so_far(time_ps + 1)
    return _encoded(execution.detail, streams)


def _streams(execution: Execution, time_ps: int) -> Streams:
    """The rows that are not yet in a chunk, and those of the programs on PEs and their waits."""
    streams = {name: packed.copy() for name, packed in execution.detail.streams.items()}
    for program in list(execution.resident.values()):
        streams["programs"] += _row(program, Kind.RESIDENT, program.start_ps, time_ps)
        if blocked := program.blocked:
            streams["spans"] += _row(program, blocked[0], program.now_ps, time_ps, blocked[1])
    return streams


def _row(program: Program, kind: int, start_ps: int, time_ps: int, op: int = 0) -> bytes:
    place = (program.pe.number, program.program, start_ps, max(program.now_ps, time_ps + 1), program.source_id)
    return RAW_ROW.pack(kind, *place, op, -1, 0, 0, 0, 0, 0, 0)


def _encoded(detail: Detail, streams: Streams) -> Iterator[schema.Chunk]:
    for name, packed in streams.items():
        if packed and detail.keeps(name):
            yield schema.Chunk(next(_ids), detail.id, name, *spans.encode(detail.columns(bytes(packed)).T))
