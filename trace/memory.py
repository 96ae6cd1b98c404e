"""Who held which bytes of an arena and when, and how many were live."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kprof.trace import schema
from kprof.trace.reader import Trace

Column = NDArray[np.int64]

NEVER = 2**62  # the end of what has not ended
_BATCH = 16_384  # rows in a query: the writer of a live trace has to wait for each
_PLACE = f"`offset`, start_ps, coalesce(end_ps, {NEVER}), size_bytes"


class Peak(NamedTuple):
    time_ps: int  # the first instant at which it is reached
    size_bytes: int


@dataclass(frozen=True, eq=False)
class Levels:
    """The live bytes from each of some instants on. The first instant is before the run."""

    times: Column
    sizes: Column
    peak: Peak

    def at(self, time_ps: int) -> int:
        return int(self.sizes[np.searchsorted(self.times, time_ps, "right") - 1])

    def highest(self, edges: Column) -> Column:
        """The most in each stretch between two instants. They must rise."""
        firsts, stop = np.searchsorted(self.times, edges[:-1], "right") - 1, np.searchsorted(self.times, edges[-1])
        # `reduceat` leaves out a level that goes on into the next stretch.
        lasts = np.searchsorted(self.times, edges[1:]) - 1
        return np.maximum(np.maximum.reduceat(self.sizes[:stop], firsts), self.sizes[lasts])


@dataclass(frozen=True, eq=False)
class Layout:
    """The tenants of an arena, as columns: its buffers and, in a memory, the planned arenas whole."""

    arena: schema.Arena
    ids: Column  # of a buffer, or minus that of an arena
    offsets: Column
    starts: Column
    ends: Column
    sizes: Column
    levels: Levels
    extent: range  # the addresses worth showing: a memory is mostly empty

    def before(self, buffer: schema.Buffer, most: int) -> list[int]:
        """The last tenant of each of a buffer's bytes, up to `most` of them, the latest first."""
        tops, found = self.offsets + self.sizes, list[int]()
        gone = (self.ends <= buffer.start_ps) & (self.ids != buffer.id) & (self.sizes > 0)
        gaps = [(buffer.offset, buffer.offset + buffer.size_bytes)] if buffer.size_bytes else []
        while gaps and len(found) < most:
            there = np.flatnonzero(gone & np.any([(self.offsets < hi) & (tops > lo) for lo, hi in gaps], axis=0))
            if not there.size:
                break
            at = there[np.lexsort((self.starts[there], self.ends[there]))[-1]]
            found.append(int(self.ids[at]))
            pieces = (piece for lo, hi in gaps for piece in ((lo, min(hi, self.offsets[at])), (max(lo, tops[at]), hi)))
            gaps = [(lo, hi) for lo, hi in pieces if lo < hi]
        return found


def is_planned(arena: schema.Arena) -> bool:
    return arena.kind not in ("memory", "host")


def layout(trace: Trace, arena_id: int) -> Layout:
    arena = trace.row(schema.Arena, arena_id)
    if is_planned(arena):  # its buffers began while it lived, which spares reading those of the whole run
        sql = "SELECT min(id), max(id) FROM buffers WHERE start_ps BETWEEN ? AND ? AND arena_id = ?"
        ((first, last),) = trace.select(sql, arena.start_ps, arena.end_ps or NEVER, arena.id)
        rows = _read(trace, "buffers", "id", f"arena_id = {arena.id}", range(first or 0, (last or 0) + 1))
    else:
        buffers = _read(trace, "buffers", "id", f"arena_id = {arena.id}")
        rows = np.hstack([buffers, _read(trace, "arenas", "-id", f"memory_id = {arena.id}")])
    ids, offsets, starts, ends, sizes = rows
    low = int(offsets.min()) if arena.kind == "host" and ids.size else 0
    high = arena.size_bytes if is_planned(arena) else int((offsets + sizes).max(initial=0))
    return Layout(
        arena, ids, offsets, starts, ends, sizes, _levels(starts, ends, sizes), range(low, max(low + 1, high))
    )


def run_peak(trace: Trace) -> Peak:
    """Of the live buffers of the whole device."""
    *_, starts, ends, sizes = _read(trace, "buffers", "id", "placement != 'mapped'")
    return _levels(starts, ends, sizes).peak


def parts(trace: Trace, first_id: int) -> list[schema.Buffer]:
    """A storage's shards or copies, or the one row of any other."""
    first = trace.row(schema.Buffer, first_id)
    return trace.rows(schema.Buffer, "WHERE id >= ? AND id < ? ORDER BY id", first.id, first.id + first.parts)


def tenant(trace: Trace, id: int) -> schema.Buffer | schema.Arena:
    """The row for one of a layout's ids."""
    return trace.row(schema.Buffer, id) if id > 0 else trace.row(schema.Arena, -id)


def _read(trace: Trace, table: str, id: str, where: str, ids: range | None = None) -> Column:
    ids = ids or range(1 + (trace.scalar(f"SELECT max(id) FROM {table}") or 0))
    sql = f"SELECT {id}, {_PLACE} FROM {table} WHERE id >= ? AND id < ? AND {where}"
    batches = (trace.select(sql, first, min(ids.stop, first + _BATCH)) for first in ids[::_BATCH])
    return np.hstack([np.array(rows, np.int64).reshape(-1, 5).T for rows in batches]).copy(order="C")


def _levels(starts: Column, ends: Column, sizes: Column) -> Levels:
    times, which = np.unique(np.concatenate([[-1], starts, ends]), return_inverse=True)
    changes = np.zeros(len(times), np.int64)
    np.add.at(changes, which[1:], np.concatenate([sizes, -sizes]))
    levels = np.cumsum(changes)
    return Levels(times, levels, Peak(max(0, int(times[levels.argmax()])), int(levels.max())))
