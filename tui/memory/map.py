"""The chart under the user's hands: zoom and pan, and choosing what is under the pointer."""

from textual import events
from textual.geometry import Offset

from kprof.trace import schema
from kprof.trace.errors import TraceError
from kprof.trace.tracks.window import Window
from kprof.tui.cursor import at_time
from kprof.tui.memory.chart import MARGIN, Chart
from kprof.tui.panes.zooming import ZoomingPane
from kprof.tui.selection import Go


class MapPane(Chart, ZoomingPane):
    @property
    def window(self) -> Window | None:
        return self.picture.window if self.picture else None

    def look(self, window: Window | None) -> None:
        self.zoom = window
        self.redraw()

    def column(self, event: events.MouseEvent) -> int | None:
        return None if (at := self._cell(event)) is None else at.x

    def on_click(self, event: events.Click) -> None:
        """A buffer is selected and an arena opened. Anywhere else, the cursor goes to that time."""
        if self.dragged or self.picture is None or (at := self._cell(event)) is None:
            return
        picture = self.picture
        id = picture.owner(*at) if 0 <= at.y < picture.height else 0
        try:
            if id > 0:
                self.post_message(Go(buffer=id - self.trace.row(schema.Buffer, id).part))
            elif id < 0:
                self.subject.hold(-id)
            else:
                self.subject.hold(picture.layout.arena.id)
                self.post_message(Go(at_time(self.trace, min(self.trace.time_ps, picture.window.time_ps(at.x + 0.5)))))
        except TraceError as error:
            self.post_message(self.Unreadable(error))

    def _cell(self, event: events.MouseEvent) -> Offset | None:
        """From the picture's top left, for a pointer in one of its columns."""
        offset = event.get_content_offset(self)
        if offset is None or self.picture is None or not 0 <= offset.x - MARGIN < self.picture.window.columns:
            return None
        return offset - (MARGIN, self.top)
