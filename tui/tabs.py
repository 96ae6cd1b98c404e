"""The row that names the views, and marks the one on the screen."""

from textual import events

from kprof.tui.canvas import Canvas
from kprof.tui.lines import line
from kprof.tui.selection import Go
from kprof.tui.views import TITLES


class Tabs(Canvas, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self._chosen = TITLES[0]
        self._titles: list[str] = []  # of each column

    def choose(self, title: str) -> None:
        self._chosen = title
        self.redraw()

    def arrange_rows(self) -> None:
        """With two spaces between tabs, or one; failing that, only the chosen one is named."""
        for gap, named in (("  ", TITLES), (" ", TITLES), (" ", (self._chosen,))):
            tabs = [
                line((str(at), "key"), (f" {title}" * (title in named), "muted"), gap)
                for at, title in enumerate(TITLES, 1)
            ]
            row = line(" ", *tabs)
            if row.cell_len <= self.room.width:
                break
        self._titles = [TITLES[0], *(title for title, tab in zip(TITLES, tabs, strict=True) for _ in tab.plain)]
        at = TITLES.index(self._chosen)
        start = sum(map(len, tabs[:at]))
        row.stylize("tab", start, start + len(tabs[at]) - len(gap) + 2)
        self.set_rows([row])

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x < len(self._titles):
            self.post_message(Go(view=self._titles[offset.x]))
