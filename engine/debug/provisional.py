"""Making the trace of a run that stands still whole up to that instant, with rows that are taken back afterwards."""

import itertools
import linecache
from collections.abc import Iterable, Iterator
from typing import Any

from kprof.engine.sim.detail import RAW_ROW
from kprof.engine.sim.machine import Execution, Machine
from kprof.trace import schema, spans
from kprof.trace.spans import Kind

_ids = itertools.count(1 << 40)  # apart from those of lasting rows, and never used twice: readers cache chunks


def rows_at(machine: Machine, time_ps: int, paths: Iterable[str]) -> list[tuple[Any, ...]]:
    """What running launches have yet to write, and the source files among `paths` that are not embedded."""
    missing = [path for path in dict.fromkeys(paths) if not machine.recorder.embeds(path)]
    files = [schema.File(next(_ids), path, "".join(linecache.getlines(path))) for path in missing]
    dispatch_ps = machine.costs.dispatch_ps
    return [*files, *(chunk for execution in machine.executions for chunk in _chunks(execution, time_ps, dispatch_ps))]


def _chunks(execution: Execution, time_ps: int, dispatch_ps: int) -> Iterator[schema.Chunk]:
    detail = execution.detail
    streams = {name: bytearray(packed) for name, packed in detail.streams.items()}
    occupied = detail.occupied_at(time_ps)
    for program in execution.resident.values():

        def row(kind: int, start_ps: int, end_ps: int, op: int = 0, program: Any = program) -> bytes:
            place = (program.pe.number, program.program, start_ps, max(end_ps, time_ps + 1), program.source_id)
            return RAW_ROW.pack(kind, *place, op, -1, 0, 0, 0, 0, 0, 0)

        streams["programs"] += row(Kind.RESIDENT, program.start_ps, program.now_ps)
        if program.blocked:
            streams["spans"] += row(program.blocked[0], program.now_ps, 0, program.blocked[1])
        elif program.program not in occupied and program.now_ps <= time_ps + dispatch_ps:
            # It is dispatching a command, whose row comes once that is issued.
            streams["spans"] += row(Kind.CPU, time_ps, program.now_ps)
        streams["tiles"] += program.pad.rows_so_far(time_ps + 1)
    for name, packed in streams.items():
        if packed and detail.keeps(name):
            yield schema.Chunk(next(_ids), detail.id, name, *spans.encode(detail.columns(bytes(packed)).T))
