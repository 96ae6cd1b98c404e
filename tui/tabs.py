"""The row that names the views, and marks the one on the screen."""

from collections.abc import Sequence

from textual import events

from kprof.tui.canvas import Canvas
from kprof.tui.lines import line
from kprof.tui.selection import Go


class Tabs(Canvas, can_focus=False):
    def __init__(self, offered: Sequence[str]) -> None:
        super().__init__()
        self._offered, self._chosen = offered, offered[0]
        self._titles: list[str] = []  # of each column

    def choose(self, title: str) -> None:
        self._chosen = title
        self.redraw()

    def arrange_rows(self) -> None:
        """With two spaces between tabs, or one, or then none after a key; at last, only the chosen one is named."""
        offered = self._offered
        layouts = ((" ", "  ", offered), (" ", " ", offered), ("", " ", offered), (" ", " ", (self._chosen,)))
        for space, gap, named in layouts:
            tabs = [
                line((str(at), "key"), (f"{space}{title}" * (title in named), "muted"), gap)
                for at, title in enumerate(offered, 1)
            ]
            row = line(" ", *tabs)
            if row.cell_len <= self.room.width:
                break
        self._titles = [offered[0], *(title for title, tab in zip(offered, tabs, strict=True) for _ in tab.plain)]
        at = offered.index(self._chosen)
        start = sum(map(len, tabs[:at]))
        row.stylize("tab", start, start + len(tabs[at]) - len(gap) + 2)
        self.set_rows([row])

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x < len(self._titles):
            self.post_message(Go(view=self._titles[offset.x]))
