"""The Findings view: what went wrong, why, and on which lines."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Container

from kprof.trace.reader import Location, Trace
from kprof.tui.findings.entries import count_entries
from kprof.tui.findings.explanation import ExcerptsPane, ExplanationPane
from kprof.tui.findings.listing import FindingsPane
from kprof.tui.frame import Frame
from kprof.tui.views.view import View


class FindingsView(View):
    TITLE = "Findings"
    ABOUT = "The faults that the run met, and the script's traceback, each with its explanation and its source."
    KEYS: ClassVar = [
        ("↑ ↓", "choose a finding", "choose"),
        ("enter", "go to its instant and line", "go there"),
    ]
    GLYPHS: ClassVar = [
        ("✗", "bad", "an error"),
        ("!", "waiting", "a warning"),
        ("›", "accent", "the chosen finding"),
        ("▶", "accent", "a line that it names"),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._list = FindingsPane(trace, self._explain)
        excerpts = ExcerptsPane(trace, self._places, "It names no line of the script.")
        self._details = ExplanationPane(trace, self._list.entry), excerpts

    def compose(self) -> ComposeResult:
        yield self._list
        yield Container(*self._details, id="details")

    def show(self, frame: Frame) -> None:
        count = count_entries(frame.progress)
        self.set_class(not count, "-empty")
        self._list.styles.height = count + 3 if count else None
        super().show(frame)

    def _places(self) -> tuple[Location, ...]:
        return entry.places if (entry := self._list.entry()) else ()

    def _explain(self) -> None:
        for pane in self._details:
            pane.redraw()
            pane.scroll_to(0, 0, animate=False, immediate=True)
