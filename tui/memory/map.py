"""The chart under the user's hands: zoom and pan, and choosing what is under the pointer."""

from textual import events
from textual.geometry import Offset

from kprof.trace import schema
from kprof.trace.errors import TraceError
from kprof.trace.tracks.window import Window
from kprof.tui.cursor import at_time
from kprof.tui.memory.chart import MARGIN, Chart
from kprof.tui.selection import Go

_WHEEL_ZOOM = 1.5


class MapPane(Chart):
    ALLOW_SELECT = False
    _grip: tuple[int, Window] | None = None  # where the mouse's button went down
    _dragged = False

    def zoom_by(self, factor: float) -> None:
        if self.picture and self.frame:
            window, time_ps = self.picture.window, self.frame.cursor.time_ps
            seen = window.start_ps <= time_ps < window.end_ps
            self.look(window.zoomed(factor, time_ps if seen else window.time_ps(window.columns / 2)))

    def pan_by(self, share: float) -> None:
        if self.picture:
            self.look(self.picture.window.moved(round(share * self.picture.window.span_ps)))

    def look(self, window: Window | None) -> None:
        self.zoom = window
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, _WHEEL_ZOOM)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1 / _WHEEL_ZOOM)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragged = False
        if self.picture and self._cell(event) is not None:
            self._grip = event.screen_x, self.picture.window
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._grip and (self._dragged or event.screen_x != self._grip[0]):
            self._dragged = True
            from_x, window = self._grip
            self.look(window.moved(window.time_ps(from_x - event.screen_x) - window.start_ps))

    def on_mouse_up(self) -> None:
        if self._grip:
            self._grip = None
            self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        """A buffer is selected and an arena opened. Anywhere else, the cursor goes to that time."""
        if self._dragged or self.picture is None or (at := self._cell(event)) is None:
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

    def _wheel(self, event: events.MouseEvent, factor: float) -> None:
        if self.picture and (at := self._cell(event)) is not None:
            event.prevent_default().stop()
            window = self.picture.window
            self.look(window.zoomed(factor, window.time_ps(at.x + 0.5)))

    def _cell(self, event: events.MouseEvent) -> Offset | None:
        """From the picture's top left, for a pointer in one of its columns."""
        offset = event.get_content_offset(self)
        if offset is None or self.picture is None or not 0 <= offset.x - MARGIN < self.picture.window.columns:
            return None
        return offset - (MARGIN, self.top)
