"""The Step view: the whole machine at the cursor."""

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

    def compose(self) -> ComposeResult:
        with Horizontal(id="columns"):
            yield Vertical(KernelsPane(self.trace), QueuesPane(self.trace), id="left")
            yield Vertical(SourcePane(self.trace), GreenletsPane(self.trace), id="right")
        yield BuffersPane(self.trace)
