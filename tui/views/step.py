"""The Step view: the whole machine at the cursor."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from kprof.trace.reader import Trace
from kprof.tui.frame import Frame
from kprof.tui.panes.buffers import BuffersPane
from kprof.tui.panes.greenlets import GreenletsPane
from kprof.tui.panes.kernels import KernelsPane
from kprof.tui.panes.pane import Pane
from kprof.tui.panes.queues import QueuesPane
from kprof.tui.panes.source import SourcePane


class StepView(Vertical):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def compose(self) -> ComposeResult:
        with Horizontal(id="columns"):
            yield Vertical(KernelsPane(self._trace), QueuesPane(self._trace), id="left")
            yield Vertical(SourcePane(self._trace), GreenletsPane(self._trace), id="right")
        yield BuffersPane(self._trace)

    def show(self, frame: Frame) -> None:
        for pane in self.query(Pane):
            pane.show(frame)
