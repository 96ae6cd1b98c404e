"""The Step view: the whole machine at the cursor."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from kprof.tui.panes.buffers import BuffersPane
from kprof.tui.panes.greenlets import GreenletsPane
from kprof.tui.panes.kernels import KernelsPane
from kprof.tui.panes.queues import QueuesPane
from kprof.tui.panes.source import SourcePane
from kprof.tui.views.view import View


class StepView(View):
    TITLE = "Step"
    ABOUT = "The whole machine at the cursor: kernels, source, queues and signals, programs, and live buffers."
    KEYS: ClassVar[list[tuple[str, str, str]]] = [("↑ ↓", "move in the focused pane", "")]
    GLYPHS: ClassVar[list[tuple[str, str, str]]] = [
        ("•", "changed", "changed by the last step"),
        ("+ −", "changed", "buffer became live, or ceased"),
        ("▶", "accent", "the cursor's kernel or line"),
        ("▷", "accent", "another running kernel"),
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

    def compose(self) -> ComposeResult:
        with Horizontal(id="columns"):
            yield Vertical(KernelsPane(self.trace), QueuesPane(self.trace), id="left")
            yield Vertical(SourcePane(self.trace), GreenletsPane(self.trace), id="right")
        yield BuffersPane(self.trace)
