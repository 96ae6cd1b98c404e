"""How busy each track was through a whole run: read once, in bounded memory, for windows that hold too much."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from kprof.trace.reader import Trace
from kprof.trace.tracks.window import Shares, Times, Window, in_turn

#: A kind of track, a queue's id or else 0, and a role.
Series = tuple[str, int, str]

_PAGE_ROWS = 8192
_MOST_PIECES = 100_000  # roughly, for each series

_ROLES = ("other", "wait", "kernel", "copy", "submit", "schedule", "map", "link", "gemm", "vector", "dma")


def _role(name: str) -> int:
    return _ROLES.index(name)


_COMMAND_ROLE = (
    f"CASE kind WHEN 'wait' THEN {_role('wait')} WHEN 'launch' THEN {_role('kernel')} "
    f"WHEN 'copy' THEN {_role('copy')} WHEN 'submit' THEN {_role('submit')} ELSE 0 END"
)
# A kind of track, its table, and as SQL a row's queue, its role, and its busy time if that is not its whole length.
_SOURCES = [
    ("queue", "commands", "queue_id", _COMMAND_ROLE, None),
    ("host", "host_spans", 0, _COMMAND_ROLE, None),
    ("schedules", "schedules", 0, _role("schedule"), None),
    ("maps", "messages", 0, _role("map"), None),
    ("kernels", "launches", 0, _role("kernel"), None),
    ("links", "copies", 0, _role("link"), "(flows != '[]') * (end_ps - start_ps)"),
    *(("pes", "launches", 0, _role(engine), f"{engine}_ps") for engine in ("gemm", "vector", "dma")),
]


class Overview:
    """Each series is a list of pieces of time with the share of each that was busy."""

    def __init__(self, time_ps: int) -> None:
        self.time_ps = time_ps  # how far the run had come
        self._pieces: dict[Series, tuple[Times, Times, Shares]] = {}
        self._reached: dict[Series, Times] = {}

    @classmethod
    def read(cls, trace: Trace, cancelled: Callable[[], bool] = lambda: False) -> Self:
        overview = cls(trace.time_ps)
        for source in _SOURCES:
            pages: dict[Series, list[tuple[Times, Times, Shares]]] = defaultdict(list)
            for series, piece in _pages(trace, *source):
                if cancelled():
                    return overview
                pages[series].append(piece)
            for series, pieces in pages.items():
                starts, ends, shares = (np.concatenate(column) for column in zip(*pieces, strict=True))
                order = np.argsort(starts, kind="stable")
                overview._pieces[series] = starts[order], ends[order], shares[order]
                overview._reached[series] = np.maximum.accumulate(ends[order])
        return overview

    def shares(self, kind: str, number: int, window: Window) -> dict[str, Shares]:
        """By role."""
        found = {}
        for role in _ROLES:
            if (series := (kind, number, role)) in self._pieces:
                starts, ends, shares = self._pieces[series]
                near = slice(self._reached[series].searchsorted(window.start_ps), starts.searchsorted(window.end_ps))
                found[role] = window.shares(starts[near], ends[near], shares[near])
        return found


def _pages(
    trace: Trace, kind: str, table: str, queue: object, role: object, busy: str | None
) -> Iterator[tuple[Series, tuple[Times, Times, Shares]]]:
    """A page at a time, since a run that is still going cannot commit while a query lasts."""
    count = trace.scalar(f"SELECT max(id) FROM {table}") or 0
    columns = f"{queue} * {len(_ROLES)} + {role}", "start_ps", "max(start_ps, coalesce(end_ps, ?1))", busy or 0
    # Each column as one string: fetching rows takes the interpreter's lock for each, away from whoever draws.
    joined = ", ".join(f"group_concat(coalesce(CAST({column} AS INTEGER), 0))" for column in columns)
    sql = f"SELECT {joined} FROM {table} WHERE id BETWEEN ?2 AND ?3 AND +start_ps IS NOT NULL"
    for first in range(1, count + 1, _PAGE_ROWS):
        (strings,) = trace.select(sql, trace.time_ps, first, first + _PAGE_ROWS - 1)
        page = np.stack([np.fromstring(string or "", np.int64, sep=",") for string in strings], axis=1)
        page = page[np.argsort(page[:, 1], kind="stable")]
        for key in np.unique(page[:, 0]).tolist():
            _, starts, ends, busy_ps = page[page[:, 0] == key].T
            if busy is None:
                starts = np.maximum.accumulate(in_turn(starts, ends))
                ends = np.maximum(starts, ends)
                busy_ps = np.maximum(1, ends - starts)
            if (used := busy_ps > 0).any():
                series = kind, key // len(_ROLES), _ROLES[key % len(_ROLES)]
                yield series, _merged(starts[used], ends[used], busy_ps[used], 1 + 3 * count // _MOST_PIECES)


def _merged(starts: Times, ends: Times, busy_ps: Times, stride: int) -> tuple[Times, Times, Shares]:
    """Join about `stride` neighbours into one piece, but none across the longest gaps or to the longest rows."""
    cuts = np.arange(len(starts)) % stride == 0
    kept = 1 + len(starts) // (2 * stride)
    cuts[1 + np.argsort(ends[:-1] - starts[1:])[:kept]] = True
    longest = np.argsort(starts - ends)[:kept]
    cuts[longest] = cuts[np.minimum(longest + 1, len(starts) - 1)] = True
    firsts = np.flatnonzero(cuts)
    starts, ends = starts[firsts], np.maximum.reduceat(ends, firsts)
    return starts, ends, np.add.reduceat(busy_ps, firsts) / np.maximum(1, ends - starts)
