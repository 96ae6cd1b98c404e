"""The rows that a walk back through a run asks for, read a page at a time so that a long run is never in memory."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from kprof.trace import schema
from kprof.trace.reader import Row, Trace

_PAGE, _BATCH = 128, 16_384


class Work(NamedTuple):
    """What the row of a launch or a copy adds to that of its command."""

    id: int
    region: str
    setup: bool
    behind: int  # the command of an earlier launch, or of a copy in the same direction, that was under way as it began


class Rows:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._page = lru_cache(maxsize=64)(self._read_page)
        self.queues = {queue.id: queue.name for queue in trace.rows(schema.Queue)}
        self.work: dict[int, Work] = {}  # by command
        for table, lane in (("launches", "''"), ("copies", "direction")):
            last: dict[str, tuple[int, int]] = {}
            for id, command_id, region, setup, start_ps, end_ps, shared in self._all(table, lane):
                reach_ps, ahead = last.get(shared, (0, 0))
                self.work[command_id] = Work(id, sys.intern(region), bool(setup), ahead * (reach_ps > start_ps))
                last[shared] = max((reach_ps, ahead), (end_ps, command_id))

    def get(self, kind: type[Row], id: int | None) -> Row | None:
        return self._page(kind, id // _PAGE).get(id) if id else None

    def first(self, kind: type[Row], clause: str, *params: object) -> Row | None:
        sql = f"SELECT id FROM {schema.TABLES[kind]} WHERE {clause} LIMIT 1"
        return self.get(kind, self._trace.scalar(sql, *params))

    def _read_page(self, kind: Any, page: int) -> dict[int, Any]:
        rows: list[Any] = self._trace.rows(kind, "WHERE id >= ? AND id < ?", page * _PAGE, (page + 1) * _PAGE)
        return {row.id: row for row in rows}

    def _all(self, table: str, lane: str) -> Iterator[Any]:
        columns = f"id, command_id, region, setup, start_ps, coalesce(end_ps, ?), {lane}"
        sql, after = f"SELECT {columns} FROM {table} WHERE id > ? ORDER BY id LIMIT {_BATCH}", 0
        while batch := self._trace.select(sql, self._trace.time_ps, after):
            yield from batch
            after = batch[-1][0]
