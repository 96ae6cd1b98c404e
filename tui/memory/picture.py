"""An arena's tenants as rectangles in a grid of characters: time to the right, and address upwards."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kprof.trace import memory, schema
from kprof.trace.memory import Layout
from kprof.trace.reader import Trace
from kprof.trace.tracks.window import Window
from kprof.tui.lines import cell, columns
from kprof.tui.panes.placement import USES
from kprof.tui.timeline.cells import Cells

_BARS = " ▁▂▃▄▅▆▇█"
_LEAST_LABEL = 4  # columns


class _Box(NamedTuple):
    id: int
    left: int
    right: int
    bottom: int
    top: int


class Picture:
    """What does not depend on the cursor is drawn once, so that a step only adds its marks."""

    def __init__(self, trace: Trace, layout: Layout, window: Window, height: int) -> None:
        self._trace, self.layout, self.window, self.height = trace, layout, window, height
        seen = np.flatnonzero((layout.starts < window.end_ps) & (layout.ends > window.start_ps))
        self._ids, scale = layout.ids[seen], height / len(layout.extent)
        lows = layout.offsets[seen] - layout.extent.start
        left, right = (np.rint(window.places(times[seen])).astype(np.intp) for times in (layout.starts, layout.ends))
        bottom, top = (np.rint(at * scale).clip(0, height).astype(np.intp) for at in (lows, lows + layout.sizes[seen]))
        # Those that hold the middle of a cell cannot overlap. The others get a cell, and lie under them.
        solid = (right > left) & (top > bottom)
        left, bottom = np.minimum(left, window.columns - 1), np.minimum(bottom, height - 1)
        self._edges = left, np.maximum(right, left + 1), bottom, np.maximum(top, bottom + 1)
        self.small = int((~solid).sum())
        self._marks: list[_Box] = []
        self._rows = [Cells.blank(window.columns) for _ in range(height)]
        self._owners = np.zeros((height, window.columns), np.int64)

        small = np.flatnonzero(~solid)
        shape = (window.columns + 1, window.columns + 1, height + 1, height + 1)
        places = np.ravel_multi_index(tuple(edge[small] for edge in self._edges), shape)
        _, firsts, counts = np.unique(places, return_index=True, return_counts=True)
        crowds = dict(zip(small[firsts].tolist(), counts.tolist(), strict=True))
        for at in [*sorted(crowds, key=lambda at: layout.sizes[seen[at]]), *np.flatnonzero(solid).tolist()]:
            box = self._box(at)
            self._owners[box.bottom : box.top, box.left : box.right] = box.id
            if crowds.get(at, 1) > 1:
                for row in self._rows[box.bottom : box.top]:
                    row.write(box.left, "░" * (box.right - box.left), "muted")
            else:
                self._paint(self._rows, box, self._shade(box.id, int(seen[at])), "")

    def marked(self, uses: Mapping[int, str], chosen: range) -> list[Cells]:
        """The rows from the top down, with the tenants in use, and any with an id in `chosen`, on top."""
        rows = [Cells(row.chars.copy(), row.inks.copy()) for row in self._rows]
        self._marks = []
        picked = (self._ids >= chosen.start) & (self._ids < chosen.stop)
        boxes = map(self._box, np.flatnonzero(picked | np.isin(self._ids, list(uses), kind="sort")).tolist())
        for box in sorted(boxes, key=lambda box: (box.id in chosen, box.bottom - box.top)):
            letters, ink = USES.get(uses.get(box.id, ""), ("", ""))
            ink, sign = ("chosen", "◆") if box.id in chosen else (f"block-{ink}", "")
            self._paint(rows, box, ink, sign + letters)
            self._marks.append(box)
        return rows[::-1]

    def owner(self, column: int, row: int) -> int:
        """The id of the tenant that is seen in a cell, counting rows from the top; 0 if there is none."""
        up = self.height - 1 - row
        hits = (box.id for box in self._marks[::-1] if box.left <= column < box.right and box.bottom <= up < box.top)
        return next(hits, int(self._owners[up, column]))

    def strip(self, height: int) -> list[Cells]:
        """The most live bytes in each column, against the peak."""
        levels, window = self.layout.levels, self.window
        highest = levels.highest(np.array([window.time_ps(column) for column in range(window.columns + 1)]))
        eighths = np.ceil(highest / max(1, levels.peak.size_bytes) * 8 * height).astype(int)
        inks = ["bar-link" if size == levels.peak.size_bytes else "bar-compute" for size in highest.tolist()]
        bars = ([_BARS[part] for part in (eighths - 8 * up).clip(0, 8).tolist()] for up in reversed(range(height)))
        return [Cells(chars, inks.copy()) for chars in bars]

    def _box(self, at: int) -> _Box:
        return _Box(int(self._ids[at]), *(int(edge[at]) for edge in self._edges))

    def _shade(self, id: int, place: int) -> str:
        if id > 0 and not memory.is_planned(self.layout.arena):
            return "tint-compute"
        return "block-odd" if place % 2 else "block-even"

    def _paint(self, rows: list[Cells], box: _Box, ink: str, signs: str) -> None:
        """A dark line at the left and at the bottom parts it from its neighbours."""
        width = box.right - box.left
        for up in range(box.bottom, box.top):
            fill = "▁" if up == box.bottom else " "
            rows[up].write(box.left, "▏" + fill * (width - 1), f"{ink} seam")
        if width < _LEAST_LABEL:
            rows[box.top - 1].write(box.left, signs[:width], ink)
            return
        tenant = memory.tenant(self._trace, box.id)
        kind = "▣" if isinstance(tenant, schema.Arena) else "▪" * tenant.pinned
        label = " ".join(filter(None, (signs, kind, tenant.name)))
        for down, words in enumerate(_label_rows(label, width - 1, box.top - box.bottom), 1):
            rows[box.top - down].write(box.left + 1, words, ink)


def _label_rows(label: str, width: int, height: int) -> list[str]:
    """A tall and narrow rectangle has its label broken after spaces and underscores."""
    rows = [""]
    for word in re.findall(r"[^ _]+[ _]*|[ _]+", label):
        if rows[-1] and columns((rows[-1] + word).rstrip()) > width and len(rows) < height:
            rows.append("")
        rows[-1] += word
    return [cell(row.rstrip(" _") if columns(row) > width else row, width).rstrip() for row in rows]
