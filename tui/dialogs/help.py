"""What a view shows, its keys and glyphs, and the keys that work everywhere."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from kprof.tui.canvas import Canvas
from kprof.tui.keys import summary
from kprof.tui.lines import cell, fit, line, widest, wrapped
from kprof.tui.progress import worded
from kprof.tui.views.view import View

_TWO_COLUMNS = 64


class HelpText(Canvas, can_focus=True):
    def __init__(self, view: View, comparing: bool) -> None:
        super().__init__()
        self._view, self._comparing = view, comparing
        self.set_titles("Help", f"{view.TITLE} view", "↑ ↓ scroll · esc closes")

    def arrange_rows(self) -> None:
        view, width = self._view, self.room.width
        say = partial(worded, trace=view.trace)
        column = (width - 2) // 2 if width >= _TWO_COLUMNS else width
        own = _section("Keys of this view", [(key, "key", say(does)) for key, does, _ in view.KEYS], column)
        own += _section("Glyphs", [*view.GLYPHS, *view.COMPARING_GLYPHS * self._comparing], column)
        shared = _section(
            "Keys of every view", [(key, "key", say(does)) for key, does in summary(self._comparing)], column
        )
        rows = wrapped(say(view.ABOUT), width, "plain")
        if own and column < width:
            pairs = itertools.zip_longest(own, shared, fillvalue=Text())
            rows += [line(fit(left, column + 2), right) for left, right in pairs]
        else:
            rows += own + shared
        self.styles.height = len(rows) + 2
        self.set_rows(rows)


def _section(title: str, entries: Sequence[tuple[str, str, str]], width: int) -> list[Text]:
    margin = widest((sign for sign, _, _ in entries), width // 3) + 2
    rows = [
        line((cell("" if at else sign, margin - 1), ink), " ", row)
        for sign, ink, means in entries
        for at, row in enumerate(wrapped(means, width - margin, "plain"))
    ]
    return [Text(), line((title, "strong")), *rows] if rows else []


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss", show=False, priority=True)]

    def __init__(self, view: View, comparing: bool) -> None:
        super().__init__()
        self._text = HelpText(view, comparing)

    def compose(self) -> ComposeResult:
        yield self._text
