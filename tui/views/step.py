"""The Step view: the whole machine at the cursor."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from kprof.trace.reader import Trace
from kprof.tui.diff import looks
from kprof.tui.panes.buffers import BuffersPane
from kprof.tui.panes.details import DetailsPane
from kprof.tui.panes.greenlets import GreenletsPane
from kprof.tui.panes.kernels import KernelsPane
from kprof.tui.panes.pane import Pane
from kprof.tui.panes.picking import Picked
from kprof.tui.panes.queues import QueuesPane
from kprof.tui.panes.source import SourcePane
from kprof.tui.views.view import View


class StepView(View):
    TITLE = "Step"
    ABOUT = "The whole machine at the cursor: kernels, source, queues and signals, programs, and live buffers."
    KEYS: ClassVar[list[tuple[str, str, str]]] = [
        ("↑ ↓", "pick a row, for its details", ""),
        ("enter", "into the details; there, go", ""),
        ("esc", "close the details", ""),
    ]
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", show=False)]
    GLYPHS: ClassVar[list[tuple[str, str, str]]] = [
        ("•", "changed", "changed by the last step"),
        ("+ −", "changed", "buffer became live, or ceased"),
        ("▶", "accent", "the cursor's kernel or line"),
        ("▷", "accent", "another running kernel"),
        ("●", "bad", "a breakpoint"),
        ("12×", "waiting", "greenlets on this line"),
        ("▶", "good", "running"),
        ("◐", "waiting", "waiting"),
        ("○", "muted", "queued"),
        ("✓", "accent", "done"),
        ("✗", "bad", "failed"),
        ("·", "muted", "idle, or no buffer here"),
        ("R", "read", "buffer being read"),
        ("W", "written", "buffer being written"),
        ("RW", "both", "buffer that may be both"),
    ]
    COMPARING_GLYPHS: ClassVar[list[tuple[str, str, str]]] = [
        (*looks.ADDED[:2], "kernel that was added"),
        (*looks.REMOVED[:2], "kernels were removed here"),
        (*looks.MORE[:2], "slower than in the old run"),
        (*looks.LESS[:2], "faster than in the old run"),
        looks.OTHER,
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._details = DetailsPane(trace)
        self._details.display = False
        self._opener: Pane | None = None

    def compose(self) -> ComposeResult:
        with Horizontal(id="columns"):
            yield Vertical(KernelsPane(self.trace), QueuesPane(self.trace), id="left")
            yield Vertical(SourcePane(self.trace), self._details, GreenletsPane(self.trace), id="right")
        yield BuffersPane(self.trace)

    def on_picked(self, event: Picked) -> None:
        self._details.open(event.subject)
        self.add_class("-detailed")
        if event.subject.kind not in ("queue", "signal"):
            self.query_one(QueuesPane).unpick()
        if isinstance(self.screen.focused, Pane) and self.screen.focused is not self._details:
            self._opener = self.screen.focused
        if event.enter:
            self.screen.set_focus(self._details)

    def action_close(self) -> None:
        if self._details.has_focus:
            self.screen.set_focus(self._opener)
        self._details.open(None)
        self.remove_class("-detailed")
        self.query_one(QueuesPane).unpick()
