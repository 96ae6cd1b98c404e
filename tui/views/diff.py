"""The Diff view: what changed since an older run, and why."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Container

from kprof.trace.reader import Location, Trace
from kprof.tui.diff import looks
from kprof.tui.diff.listing import ChangesPane, PairsPane
from kprof.tui.diff.sides import SidesPane
from kprof.tui.findings.explanation import ExcerptsPane
from kprof.tui.frame import Frame
from kprof.tui.views.view import View


class DiffView(View):
    TITLE = "Diff"
    ABOUT = "What changed since the old run. The causes under each heading add up to its change; time leaves out setup."
    KEYS: ClassVar = [
        ("↑ ↓", "choose a cause or a kernel", "choose"),
        ("enter", "go to it in the Step view", "go there"),
    ]
    GLYPHS: ClassVar = [
        looks.ADDED,
        looks.REMOVED,
        looks.MORE,
        looks.LESS,
        looks.OTHER,
        ("!", "waiting", "why the runs are less comparable"),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._list = changes = ChangesPane(trace, self._explain)
        self._sides, self._pairs = SidesPane(trace, lambda: changes.entry), PairsPane(trace, lambda: changes.entry)
        self._source = ExcerptsPane(trace, self._places, "It names no line of the new run.")

    def compose(self) -> ComposeResult:
        yield self._list
        yield Container(self._sides, self._pairs, id="details")
        yield self._source

    def show(self, frame: Frame) -> None:
        super().show(frame)
        self.set_class(frame.differences is None, "-empty")
        self._list.styles.height = self._list.count + 2 if frame.differences else None

    def _places(self) -> tuple[Location, ...]:
        """The trace has the new run's source alone."""
        entry = self._list.entry
        return (entry.source,) if entry and entry.source and not entry.is_gone else ()

    def _explain(self) -> None:
        for pane in (self._sides, self._pairs, self._source):
            pane.redraw()
            pane.scroll_to(0, 0, animate=False, immediate=True)
