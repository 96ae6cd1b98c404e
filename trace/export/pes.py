"""The tracks of the PEs: commands on each engine, and programs with their waits inside."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from kprof.trace import schema
from kprof.trace.errors import TraceError
from kprof.trace.export.model import Label, Lanes, Slice, Track, label
from kprof.trace.greenlets import argument_names
from kprof.trace.reader import Trace
from kprof.trace.spans import COLUMNS, ENGINES, WAITS, Kind

_ROWS = ("greenlets", "cpu", "dma", "gemm", "vector", "scheduler")  # of a PE, from the top
_ENDINGS = {Kind.DONE: "done", Kind.FAILED: "failed", Kind.CANCELLED: "cancelled", Kind.RESIDENT: "paused"}
_STREAM_KINDS = {"spans": [*ENGINES, *WAITS], "programs": [*_ENDINGS]}


class Pes:
    """Give it launches in the order in which they began, which is the order in which each PE serves them."""

    def __init__(self, trace: Trace, root: Track) -> None:
        self._trace = trace
        self._names = {row.id: row.text for row in trace.rows(schema.Name)}
        self._label = lru_cache(maxsize=1 << 14)(self._describe)
        self._greenlets: list[Track] = []
        self._engines: list[dict[int, Lanes]] = []
        chips, cubes, pes = trace.topology
        for chip_number in range(chips):
            chip = root.child(f"Chip {chip_number}")
            for cube_number in range(chip_number * cubes, (chip_number + 1) * cubes):
                cube = chip.child(f"Cube {cube_number}")
                for number in range(cube_number * pes, (cube_number + 1) * pes):
                    pe = cube.child(f"PE {number}")
                    engines = {name: Lanes(pe, name, _ROWS.index(name)) for name in _ROWS[1:]}
                    self._greenlets.append(pe.child(_ROWS[0], rank=0))
                    self._engines.append({kind: engines[name] for kind, name in ENGINES.items()})

    def slices(self, launch: schema.Launch) -> Iterator[Slice]:
        buffers = argument_names(self._trace, launch)
        programs = self._programs(launch)
        # A program is recorded as it ends, but has to be written before its waits. So programs are read
        # ahead, only as far as the wait in hand needs.
        ahead: dict[int, deque[tuple[int, Slice]]] = defaultdict(deque)
        resident: dict[int, int] = {}
        for kind, pe, program, start_ns, end_ns, source_id, op, arg, offset, size, m, k, n in self._rows(launch):
            what = self._label(kind, source_id, op, buffers.get(arg), offset, size, m, k, n)
            engine = self._engines[pe].get(kind)
            if engine is not None:
                yield Slice(engine.take(start_ns, end_ns), what, start_ns, end_ns)
                continue
            while resident.get(pe) != program:
                if ahead[pe]:
                    resident[pe], life = ahead[pe].popleft()
                    yield life
                elif found := next(programs, None):
                    ahead[found[0]].append(found[1:])
                else:
                    break  # the run was killed before the program ended
            yield Slice(self._greenlets[pe], what, start_ns, end_ns)
        for rest in ahead.values():
            yield from (life for _, life in rest)
        yield from (life for _, _, life in programs)

    def _programs(self, launch: schema.Launch) -> Iterator[tuple[int, int, Slice]]:
        for kind, pe, program, start_ns, end_ns, *_ in self._rows(launch, "programs"):
            what = label("program", f"program {program}", kernel=launch.id, of=launch.name, ending=_ENDINGS[kind])
            yield pe, program, Slice(self._greenlets[pe], what, start_ns, end_ns)

    def _rows(self, launch: schema.Launch, stream: str = "spans") -> Iterator[tuple[Any, ...]]:
        """A stream's rows, with their times in nanoseconds."""
        for chunk_id, *_ in self._trace.chunk_index(launch, stream):
            rows = self._trace.chunk(launch, chunk_id)
            known = np.isin(rows["kind"], _STREAM_KINDS[stream]) & (rows["pe"] >= 0) & (rows["pe"] < len(self._engines))
            if not (known & (rows["start_ps"] >= 0) & (rows["start_ps"] <= rows["end_ps"])).all():
                raise TraceError(f"{self._trace.path} is damaged: kernel {launch.id} has impossible PE commands")
            # In order of time, so that a command gets a sibling track only if it really overlaps another.
            rows = rows[np.argsort(rows["start_ps"], kind="stable")]
            for column in ("start_ps", "end_ps"):
                rows[column] = (rows[column] + 500) // 1000
            yield from zip(*(rows[column].tolist() for column in COLUMNS), strict=True)

    def _describe(
        self, kind: int, source_id: int, op: int, buffer: str | None, offset: int, size: int, m: int, k: int, n: int
    ) -> Label:
        source, name = self._trace.location(source_id), self._names.get(op)
        match kind:
            case Kind.CPU:
                return label("pe", name or "dispatch", source=source)
            case Kind.READ | Kind.WRITE:
                verb = "read" if kind == Kind.READ else "write"
                where = {"scattered": True} if offset < 0 else {"offset" if buffer else "address": offset}
                return label("pe", f"{verb} {buffer}" if buffer else verb, source=source, bytes=size, **where)
            case Kind.GEMM | Kind.COMPOSITE:
                return label("pe", name or "gemm", source=source, m=m, k=k, n=n)
            case Kind.MATH:
                return label("pe", name or "math", source=source, elements=m, axis=k if k >= 0 else None)
        return label("pe wait", f"wait for {WAITS[Kind(kind)]}", source=source, buffer=buffer, lock=name)
