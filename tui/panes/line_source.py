"""The source, for a view that chooses its line and may choose another while the cursor stands still."""

from kprof.tui.frame import Frame
from kprof.tui.panes.source import SourcePane


class LineSource(SourcePane):
    def show(self, frame: Frame) -> None:
        self._follow |= self.frame is not None and self.frame.source != frame.source
        super().show(frame)
