"""Figures about a whole run."""

from collections.abc import Iterable
from typing import Any, Protocol

_LIVE = "SELECT start_ps, end_ps, size_bytes FROM buffers WHERE placement != 'mapped'"


class Tables(Protocol):
    """The part of a `Trace` that these figures need."""

    @property
    def time_ps(self) -> int: ...

    def select(self, sql: str, *params: object) -> list[Any]: ...


def covered_ps(intervals: Iterable[tuple[int, int]]) -> int:
    """The length of the union of intervals."""
    total = reached = 0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def setup_ps(trace: Tables) -> int:
    """The time in which first uploads or initialisation ran, and nothing else did."""
    # `covered_ps` of all work less that of the rest, in SQL so that a long run's rows are never in memory.
    ((total,),) = trace.select(
        "WITH work AS ("
        "  SELECT start_ps, coalesce(end_ps, ?1) AS end_ps, setup FROM launches"
        "  UNION ALL SELECT start_ps, coalesce(end_ps, ?1), setup FROM copies"
        "), reached AS ("
        "  SELECT *, max(end_ps) OVER earlier AS by_any, max(end_ps * (NOT setup)) OVER earlier AS by_rest FROM work"
        "  WHERE start_ps <= (SELECT max(end_ps) FROM work WHERE setup)"
        "  WINDOW earlier AS (ORDER BY start_ps ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        ") SELECT sum(max(0, end_ps - max(start_ps, coalesce(by_any, 0)))"
        "  - (NOT setup) * max(0, end_ps - max(start_ps, coalesce(by_rest, 0)))) FROM reached",
        trace.time_ps,
    )
    return int(total or 0)


def live_bytes(trace: Tables) -> list[tuple[int, int]]:
    """The bytes of live buffers after each instant at which a buffer began or ended."""
    return trace.select(f"{_levels(_LIVE)} ORDER BY 1")


def link_bytes(trace: Tables) -> int:
    """The bytes that crossed between chips."""
    ((total,),) = trace.select(
        "SELECT sum(link_bytes) FROM (SELECT link_bytes FROM launches UNION ALL SELECT link_bytes FROM copies)"
    )
    return int(total or 0)


def peak_bytes(trace: Tables) -> int:
    return _peak(trace, _LIVE)


def peak_reserved_bytes(trace: Tables) -> int:
    """The most device memory in use at once: pinned buffers, and planned arenas whole."""
    blocks = (
        "SELECT start_ps, end_ps, size_bytes FROM buffers WHERE pinned AND placement != 'mapped' "
        "UNION ALL SELECT start_ps, end_ps, size_bytes FROM arenas WHERE kind IN ('compute', 'copy')"
    )
    return _peak(trace, blocks)


def _peak(trace: Tables, blocks: str) -> int:
    ((peak,),) = trace.select(f"SELECT max(level) FROM ({_levels(blocks)})")
    return int(peak or 0)


def _levels(blocks: str) -> str:
    return (
        f"WITH blocks AS ({blocks}), changes AS ("
        "  SELECT start_ps AS time_ps, size_bytes AS delta FROM blocks"
        "  UNION ALL SELECT end_ps, -size_bytes FROM blocks WHERE end_ps IS NOT NULL"
        ") SELECT time_ps, sum(sum(delta)) OVER (ORDER BY time_ps) AS level FROM changes GROUP BY time_ps"
    )
