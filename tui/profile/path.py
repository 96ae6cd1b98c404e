"""The critical path: a strip of it along the run, and its largest parts."""

from collections import Counter
from dataclasses import dataclass

from rich.text import Text

from kprof.trace import critical, text
from kprof.trace.critical import Part, Share
from kprof.trace.reader import Trace
from kprof.tui import cursor as moves
from kprof.tui.frame import Frame
from kprof.tui.lines import flow, line
from kprof.tui.profile.ranked import RankedPane
from kprof.tui.selection import Go

_SLICES, _MOST_ROWS = 1024, 200
_FAMILIES = {"kernel": "kernels", "copy": "copies", "submit": "host", "trip": "host", "call": "host"}
_INKS = {"kernels": "compute", "copies": "good", "setup": "faint", "host": "waiting", "other": "keyword"}


@dataclass(frozen=True)
class _Path:
    time_ps: int
    count: int
    families: list[Share]
    largest: list[Share]
    slices: list[Counter[str]]  # the time of each family, in equal stretches of the run


def _family(part: Part) -> str:
    return "setup" if part.setup else _FAMILIES.get(part.kind, "other")


class PathPane(RankedPane[_Path]):
    TITLE = "Critical path"
    WORKING = "Walking back through the queues…"
    EMPTY = "The run has taken no time."

    def work(self, trace: Trace) -> _Path | None:
        parts = critical.critical_path(trace)
        if not parts:
            return None
        time_ps, slices = parts[-1].end_ps, [Counter[str]() for _ in range(_SLICES)]
        for part in parts:
            start, end = part.start_ps * _SLICES, part.end_ps * _SLICES
            for at in range(start // time_ps, (end - 1) // time_ps + 1):
                slices[at][_family(part)] += min(end, (at + 1) * time_ps) - max(start, at * time_ps)
        return _Path(time_ps, len(parts), critical.shares(parts, _family), critical.largest(parts)[:_MOST_ROWS], slices)

    def lay_out(self, answer: _Path, frame: Frame) -> None:
        self.set_count(len(answer.largest))
        self.set_titles(self.TITLE, text.duration(answer.time_ps), text.counted(answer.count, "part"))
        legend = (
            line(("■ ", _INKS[name]), f"{name} ", (text.percent(share.time_ps / answer.time_ps), "muted"))
            for share in answer.families
            for name in [_family(share.longest)]
        )
        self.head = [self._strip(answer, frame), *flow(legend, self.room.width), Text()]
        self.set_extent(self.count)
        self._path = answer

    def row(self, index: int) -> Text:
        if not self.count:
            return super().row(index)
        shares = self._path.largest
        part, time_ps, count = shares[index].longest, shares[index].time_ps, shares[index].count
        name = line(part.label, (f" ×{count:,}" * (count > 1), "muted"))
        amounts = text.duration(time_ps), time_ps / self._path.time_ps, time_ps / shares[0].time_ps
        return self.entry(index, *amounts, _INKS[_family(part)], name, str(self.trace.location(part.source_id) or ""))

    def destination(self, answer: _Path, index: int) -> Go:
        part = answer.largest[index].longest
        if part.kernel:
            return Go(moves.at_kernel(self.trace, part.kernel))
        return Go(moves.at_time(self.trace, part.start_ps + part.duration_ps // 2))

    def _strip(self, path: _Path, frame: Frame) -> Text:
        width, cells = min(self.room.width, _SLICES), []
        here = min(width - 1, frame.cursor.time_ps * width // path.time_ps)
        for at in range(width):
            times = sum(path.slices[at * _SLICES // width : (at + 1) * _SLICES // width], Counter[str]())
            cells.append(("┃", "changed") if at == here else ("▆", _INKS[max(times, key=times.__getitem__)]))
        return line(*cells)
