"""The widget under every part of the screen: it draws only the rows that are visible."""

from collections.abc import Hashable
from typing import ClassVar

from rich.console import Console
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.cache import LRUCache
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from kprof.trace.errors import TraceError
from kprof.trace.text import printable
from kprof.tui.lines import INKS, fit


class Canvas(ScrollView):
    """`head` stays in place, and the rows under it scroll.

    A subclass lays itself out in `arrange_rows` and ends that with `set_rows`, or with `set_extent` if it
    overrides `row` to make rows on demand.
    """

    COMPONENT_CLASSES: ClassVar[set[str]] = {f"ink--{ink}" for ink in INKS}

    class Unreadable(Message):
        """The trace could not be read while drawing."""

        def __init__(self, error: TraceError) -> None:
            super().__init__()
            self.error = error

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.head: list[Text] = []
        self._rows: list[Text] = []
        self._row_count = 0
        self._inks: Console | None = None
        self._strips: LRUCache[Hashable, Strip] = LRUCache(512)  # a step leaves most rows as they were

    @property
    def room(self) -> Size:
        return self.scrollable_content_region.size

    def arrange_rows(self) -> None:
        """Decide what to show in the room that there is."""

    def row(self, index: int) -> Text:
        return self._rows[index]

    def set_rows(self, rows: list[Text]) -> None:
        self._rows = rows
        self.set_extent(len(rows))

    def set_extent(self, rows: int, width: int = 0) -> None:
        self._row_count = rows
        self.virtual_size = Size(width, len(self.head) + rows)
        self.refresh()

    def set_titles(self, title: str, detail: str = "", subtitle: str = "") -> None:
        self.border_title = Content.assemble(printable(title), (f"  {printable(detail)}" if detail else "", "not bold"))
        self.border_subtitle = Content(printable(subtitle)) if subtitle else None

    def reveal(self, index: int, margin: int = 0) -> None:
        """Scroll as little as brings a row into view with `margin` rows on each side, or from afar, centre it."""
        height = self.room.height - len(self.head)
        if margin and not 0 <= index - self.scroll_offset.y < height:
            margin = height
        margin = max(0, min(margin, (height - 1) // 2))
        top = min(max(self.scroll_offset.y, index + margin + 1 - height), index - margin)
        self.scroll_to(y=max(0, top), animate=False, force=True, immediate=True)
        if self._row_count > height:  # a scrollbar that is about to appear has not followed
            self.vertical_scrollbar.position = self.scroll_y

    def redraw(self) -> None:
        if self.room.width <= 0:
            self._row_count = 0  # its rows are those of an earlier frame, and must not be asked for
        else:
            try:
                self.arrange_rows()
            except TraceError as error:
                self.post_message(self.Unreadable(error))

    def on_resize(self) -> None:
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._inks = None
        self._strips.clear()

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        width, index = self.room.width, top + y - len(self.head)
        try:
            text = self.head[y] if y < len(self.head) else self.row(index) if index < self._row_count else Text()
        except TraceError as error:
            self.post_message(self.Unreadable(error))
            text = Text()
        key = text.plain, tuple(text.spans), left, width
        if (strip := self._strips.get(key)) is None:
            strip = Strip(fit(text, left + width).render(self._ink_console()))
            strip = strip.crop_extend(left, left + self.size.width, None).apply_style(self.rich_style)
            self._strips[key] = strip
        return strip

    def _ink_console(self) -> Console:
        """Rich resolves the names of styles through a console's theme."""
        if self._inks is None:
            self._inks = Console(theme=Theme({ink: self._ink(f"ink--{ink}") for ink in INKS}, inherit=False))
        return self._inks

    def _ink(self, component: str) -> Style:
        """Only what the ink's rule sets, so that inks can be laid over each other."""
        rule, blended = self.get_component_styles(component), self.get_component_rich_style(component)
        return rule.text_style + Style(
            color=blended.color if rule.has_rule("color") else None,
            bgcolor=blended.bgcolor if rule.has_rule("background") else None,
        )
