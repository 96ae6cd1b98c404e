"""How busy each track was through a whole run: read once, in bounded memory, for windows that hold too much."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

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


class _Source(NamedTuple):
    table: str
    kind: str  # of the track whose items are its rows, if there is one
    key: str  # as SQL, a row's role, plus its queue's id times the number of roles
    sums: tuple[tuple[str, str, str], ...] = ()  # a kind of track, a role, and as SQL a row's busy time in that role


_SOURCES = [  # the most telling first
    _Source("launches", "kernels", "0", tuple(("pes", name, f"{name}_ps") for name in ("gemm", "vector", "dma"))),
    _Source("commands", "queue", f"queue_id * {len(_ROLES)} + {_COMMAND_ROLE}"),
    _Source("host_spans", "host", _COMMAND_ROLE),
    _Source("schedules", "schedules", str(_role("schedule"))),
    _Source("copies", "", "0", (("links", "link", "(flows != '[]') * (end_ps - start_ps)"),)),
    _Source("messages", "maps", str(_role("map"))),
]


class Overview:
    """Each series is a list of pieces of time with the share of each that was busy."""

    def __init__(self) -> None:
        self.known_ps: dict[str, int] = {}  # for each kind of track, how far the run had come when it was read
        self._pieces: dict[Series, tuple[Times, Times, Shares, Times]] = {}  # the last is the latest end so far

    def read(self, trace: Trace, cancelled: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Take in the run, and yield after each table. Another thread may ask for shares meanwhile."""
        for source in _SOURCES:
            pages: dict[Series, list[tuple[Times, Times, Shares]]] = defaultdict(list)
            for series, piece in _pages(trace, source):
                if cancelled():
                    return
                pages[series].append(piece)
            for series, pieces in pages.items():
                starts, ends, shares = (np.concatenate(column) for column in zip(*pieces, strict=True))
                order = np.argsort(starts, kind="stable")
                self._pieces[series] = starts[order], ends[order], shares[order], np.maximum.accumulate(ends[order])
            self.known_ps |= dict.fromkeys((source.kind, *(kind for kind, _, _ in source.sums)), trace.time_ps)
            yield

    def shares(self, kind: str, number: int, window: Window) -> dict[str, Shares]:
        """By role."""
        found = {}
        for role in _ROLES:
            if (series := (kind, number, role)) in self._pieces:
                starts, ends, shares, reached = self._pieces[series]
                near = slice(reached.searchsorted(window.start_ps), starts.searchsorted(window.end_ps))
                found[role] = window.shares(starts[near], ends[near], shares[near])
        return found


def _pages(trace: Trace, source: _Source) -> Iterator[tuple[Series, tuple[Times, Times, Shares]]]:
    """A page at a time, since a run that is still going cannot commit while a query lasts."""
    count = trace.scalar(f"SELECT max(id) FROM {source.table}") or 0
    stride = 1 + 3 * count // _MOST_PIECES
    columns = source.key, "start_ps", "coalesce(end_ps, ?1) - start_ps", *(sql for _, _, sql in source.sums)
    # Each column as one string: fetching rows takes the interpreter's lock for each, away from whoever draws.
    joined = ", ".join(f"group_concat(coalesce(CAST({column} AS INTEGER), 0))" for column in columns)
    sql = f"SELECT {joined} FROM {source.table} WHERE id BETWEEN ?2 AND ?3 AND +start_ps IS NOT NULL"
    for first in range(1, count + 1, _PAGE_ROWS):
        (strings,) = trace.select(sql, trace.time_ps, first, first + _PAGE_ROWS - 1)
        page = np.stack([np.fromstring(string or "", np.int64, sep=",") for string in strings])
        keys, starts, lengths, *sums = page[:, np.argsort(page[1], kind="stable")]
        ends = starts + np.maximum(0, lengths)
        for key in set(keys.tolist()) if source.kind else ():
            own = keys == key
            fronts = np.maximum.accumulate(in_turn(starts[own], ends[own]))
            backs = np.maximum(fronts, ends[own])
            series = source.kind, key // len(_ROLES), _ROLES[key % len(_ROLES)]
            yield series, _merged(fronts, backs, np.maximum(1, backs - fronts), stride)
        for (kind, role, _), busy_ps in zip(source.sums, sums, strict=True):
            if (used := busy_ps > 0).any():
                yield (kind, 0, role), _merged(starts[used], ends[used], busy_ps[used], stride)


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
