"""Drawing the tracks. What keys and the mouse do to them is in `tracks`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.worker import get_current_worker

from kprof.trace import schema, text
from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace
from kprof.trace.tracks.model import Item, Track
from kprof.trace.tracks.overview import Overview
from kprof.trace.tracks.sheet import Sheet
from kprof.trace.tracks.tree import HOST, Branch, Tree, of_queue
from kprof.trace.tracks.window import Window
from kprof.tui.frame import Frame
from kprof.tui.lines import cell, line
from kprof.tui.panes.pane import Pane
from kprof.tui.progress import Progress
from kprof.tui.timeline import axis
from kprof.tui.timeline.cells import Cells, paint

HEAD_ROWS = 3  # the minimap, the times and the ticks

_FOLDS = {None: "  ", True: "▾ ", False: "▸ "}
_RESTS = 3  # a growing trace is summed again after this many times as long as the last sum took


class Chart(Pane):
    TITLE = "Timeline"

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.tracks = Tree(trace)
        self.branches: list[Branch] = []
        self.track = HOST  # the chosen one
        self.item: Item | None = None  # the one at the cursor on that track
        self.wanted: Window | None = None  # None for the whole run, however it grows
        self.margin = 0  # the columns that the names of tracks take
        self.sheet = self.whole = Sheet(trace, Window(0, 1))
        self._progress: Progress | None = None
        self._overview = Overview()
        self._sum_after = 0.0  # by the monotonic clock
        self._painted: dict[tuple[Track, Item | None], Cells] = {}
        self._head: list[tuple[Cells, Cells]] = []
        self._styles_by_ink: dict[str, Style] = {}

    @property
    def at(self) -> int:
        """The chosen track's row."""
        return next((at for at, branch in enumerate(self.branches) if branch.track == self.track), 0)

    def choose_item(self, frame: Frame) -> None:
        raise NotImplementedError

    def draw(self, frame: Frame) -> None:
        self.margin = min(self.room.width // 3, 18 if self.room.width < 100 else 22)
        run_ps, columns = frame.progress.time_ps, max(1, self.room.width - self.margin)
        run = Window(0, run_ps + 1, columns).within(run_ps)
        window = replace(self.wanted or run, columns=columns).within(run_ps)
        if self._follow and not 0 <= window.column(frame.cursor.time_ps) < columns:
            window = self.wanted = window.centred(frame.cursor.time_ps).within(run_ps)
        if not self.branches and frame.launch:
            queue_id = self.trace.row(schema.Command, frame.launch.command_id).queue_id
            self.track = of_queue(self.trace.row(schema.Queue, queue_id))
        if grown := frame.progress is not self._progress:
            self.branches = self.tracks.branches()
            self._progress = frame.progress
        if grown or run != self.whole.window:
            self.whole = Sheet(self.trace, run, self._overview)
        if grown or window != self.sheet.window:
            self.sheet = self.whole if window == run else Sheet(self.trace, window, self._overview)
            self._painted.clear()
        self.head = [line()] * HEAD_ROWS
        self.set_extent(len(self.branches))
        self.choose_item(frame)
        self._draw_head(frame, run, window)
        rough = any([self.sheet.lane(branch.track).rough for branch in self._visible()])  # noqa: C419
        summing = self.sheet.wants_overview or self.whole.wants_overview
        if summing and time.monotonic() >= self._sum_after:
            self._sum_after = float("inf")
            self.run_worker(self._sum, thread=True)
        note = "░ summing up the run…" if summing else "≈ averaged: zoom in for each command" if rough else ""
        tracks = (branch.track for branch in self._visible() if branch.track.kind in ("pes", "links"))
        note = note or "░ not recorded (--detail)" * any(map(self.sheet.unrecorded, tracks))
        span = "the whole run" if window == run else text.duration(window.span_ps)
        scale = f"{span} · {text.duration(window.span_ps / columns)} a column" if run_ps else "no time has passed"
        self.set_titles(self.TITLE, scale, note if frame.progress.kernels else frame.progress.why_no_kernels)

    def follow(self, frame: Frame) -> None:
        """The window has followed the cursor, and the tracks stay as they are scrolled."""

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._styles_by_ink = {}

    def render_line(self, y: int) -> Strip:
        index, parts = self.scroll_offset.y + y - HEAD_ROWS, (Cells.blank(0), Cells.blank(0))
        if y < len(self._head):
            parts = self._head[y]
        elif self._head and self.frame:
            try:
                parts = self._track_row(index, self.sheet.window.column(self.frame.cursor.time_ps))
            except TraceError as error:
                self.post_message(self.Unreadable(error))
        segments = [segment for cells in parts for segment in self._segments(cells)]
        return Strip(segments, sum(len(cells.chars) for cells in parts))

    def _visible(self) -> list[Branch]:
        return self.branches[self.scroll_offset.y :][: max(0, self.room.height - HEAD_ROWS)]

    def _draw_head(self, frame: Frame, run: Window, window: Window) -> None:
        def caption(words: str) -> Cells:
            cells = Cells.blank(self.margin)
            cells.write(0, f"{words} ".rjust(self.margin), "muted")
            return cells

        cursor_ps = frame.cursor.time_ps
        base, labels, ticks = axis.ruler(window, cursor_ps, self.sheet.findings)
        minimap = axis.minimap(run, self.whole.kernels, window, cursor_ps, self.whole.findings)
        self._head = [(caption("run"), minimap), (caption(base), labels), (caption(""), ticks)]

    def _track_row(self, index: int, cursor: int) -> tuple[Cells, Cells]:
        name = Cells.blank(self.margin)
        if index >= len(self.branches):
            return name, Cells.blank(self.sheet.window.columns).with_cursor(cursor)
        track, depth, open = self.branches[index]
        lane, chosen = self.sheet.lane(track), track == self.track
        key = track, self.item if chosen else None
        if key not in self._painted:
            self._painted[key] = paint(lane, self.sheet.window, key[1])
        ink = "key" if chosen else "muted" if depth and open is None else "plain"
        name.write(0, cell("›" if chosen else "", 1 + depth) + _FOLDS[open], "accent" if chosen else "muted")
        name.write(3 + depth, cell(track.name, self.margin - depth - 5), ink)
        name.write(max(0, self.margin - 2), "≈" if lane.rough else "", "muted")
        if chosen:
            name.inks[:-1] = [f"{ink} current" for ink in name.inks[:-1]]
        return name, self._painted[key].with_cursor(cursor)

    def _segments(self, cells: Cells) -> Iterator[Segment]:
        """Not through `Text`, as other panes go: a row may change its ink at every column."""
        column = 0
        for inks, run in groupby(cells.inks):
            if (style := self._styles_by_ink.get(inks)) is None:
                style = Style.combine([self.rich_style, *map(self._ink_console().get_style, inks.split())])
                self._styles_by_ink[inks] = style
            first, column = column, column + len(list(run))
            yield Segment("".join(cells.chars[first:column]), style)

    def _sum(self) -> None:
        worker, began = get_current_worker(), time.monotonic()
        try:
            with self.trace.apart() as trace:
                for _ in self._overview.read(trace, lambda: worker.is_cancelled):
                    self.call_later(self._read_again)
        except TraceError as error:
            self.post_message(self.Unreadable(error))
        else:
            self.call_later(self._rest, _RESTS * (time.monotonic() - began))

    def _read_again(self) -> None:
        self._progress = None
        self.redraw()

    def _rest(self, seconds: float) -> None:
        self._sum_after = time.monotonic() + seconds
        self.set_timer(seconds + 0.1, self.redraw)
