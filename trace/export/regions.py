"""Regions as spans of time.

A region is entered on the host, where no time passes, so its span is that of its kernels. Lazy ops can run
out of the order in which they were written, and queues run side by side; so each queue has its own track,
and a region has one span for each unbroken run of its kernels there.
"""

from collections.abc import Iterator

from kprof.trace import schema
from kprof.trace.export.model import Slice, Track, label, span
from kprof.trace.reader import Trace

_DEEPEST = 256  # each kernel costs as much as its region is deep


class Regions:
    def __init__(self, trace: Trace, group: Track) -> None:
        self._trace, self._group = trace, group
        self._rows = {row.id: row for row in trace.rows(schema.Region)}

    def slices(self) -> Iterator[Slice]:
        for queue in self._trace.rows(schema.Queue):
            yield from self._on_queue(queue.id, self._group.child(queue.name))

    def _on_queue(self, queue_id: int, track: Track) -> list[Slice]:
        slices: list[Slice] = []
        opened: list[tuple[schema.Region, int]] = []  # outermost first, each with its place in `slices`
        for region_id, start_ps, end_ps in self._trace.select(
            "SELECT region_id, launches.start_ps, launches.end_ps FROM launches "
            "JOIN commands ON commands.id = command_id WHERE queue_id = ? ORDER BY launches.id",
            queue_id,
        ):
            chain = self._chain(region_id)
            opened = [entry for entry, region in zip(opened, chain, strict=False) if entry[0] is region]
            for depth, region in enumerate(chain):
                piece = span(track, label("region", region.name, path=region.path), start_ps, end_ps)
                if depth < len(opened):
                    at = opened[depth][1]
                    slices[at] = slices[at]._replace(end_ns=piece.end_ns)
                else:
                    opened.append((region, len(slices)))
                    slices.append(piece)
        return slices

    def _chain(self, region_id: int | None) -> list[schema.Region]:
        """A region and those around it, outermost first."""
        chain: list[schema.Region] = []
        while region_id in self._rows and len(chain) < _DEEPEST:
            chain.append(self._rows[region_id])
            region_id = chain[-1].parent_id
        return chain[::-1]
