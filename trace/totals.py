"""Figures about a whole run."""

from collections.abc import Iterable
from typing import Any, Protocol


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
    work = trace.select(
        "SELECT start_ps, coalesce(end_ps, ?1), setup FROM launches "
        "UNION ALL SELECT start_ps, coalesce(end_ps, ?1), setup FROM copies",
        trace.time_ps,
    )
    busy = covered_ps((start, end) for start, end, _ in work)
    return busy - covered_ps((start, end) for start, end, setup in work if not setup)


def live_bytes(trace: Tables) -> list[tuple[int, int]]:
    """The bytes of live buffers after each instant at which a buffer began or ended."""
    return _levels(trace, "SELECT start_ps, end_ps, size_bytes FROM buffers WHERE placement != 'mapped'")


def link_bytes(trace: Tables) -> int:
    """The bytes that crossed between chips."""
    ((total,),) = trace.select(
        "SELECT sum(link_bytes) FROM (SELECT link_bytes FROM launches UNION ALL SELECT link_bytes FROM copies)"
    )
    return int(total or 0)


def peak_bytes(trace: Tables) -> int:
    return max((level for _, level in live_bytes(trace)), default=0)


def peak_reserved_bytes(trace: Tables) -> int:
    """The most device memory in use at once: pinned buffers, and planned arenas whole."""
    blocks = (
        "SELECT start_ps, end_ps, size_bytes FROM buffers WHERE pinned AND placement != 'mapped' "
        "UNION ALL SELECT start_ps, end_ps, size_bytes FROM arenas WHERE kind IN ('compute', 'copy')"
    )
    return max((level for _, level in _levels(trace, blocks)), default=0)


def _levels(trace: Tables, blocks: str) -> list[tuple[int, int]]:
    return trace.select(
        f"WITH blocks AS ({blocks}), changes AS ("
        "  SELECT start_ps AS time_ps, size_bytes AS delta FROM blocks"
        "  UNION ALL SELECT end_ps, -size_bytes FROM blocks WHERE end_ps IS NOT NULL"
        ") SELECT time_ps, sum(sum(delta)) OVER (ORDER BY time_ps) FROM changes GROUP BY time_ps ORDER BY 1"
    )
