"""What the script printed, with the run's findings and the error that ended it."""

import itertools
import re
from typing import ClassVar

from rich.cells import chop_cells
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from kprof.trace import schema, text
from kprof.trace.reader import Trace
from kprof.tui.canvas import Canvas
from kprof.tui.frame import Frame
from kprof.tui.lines import line
from kprof.tui.notice import ending
from kprof.tui.progress import Progress

_COLOUR = re.compile("\x1b\\[[0-9;]*m")


class OutputLog(Canvas, can_focus=True):
    def __init__(self, trace: Trace, progress: Progress) -> None:
        super().__init__()
        self._trace, self.progress = trace, progress
        self._lines: list[tuple[str, str]] = []
        self.set_titles("Output", subtitle="esc closes")

    def arrange_rows(self) -> None:
        at_end = self.scroll_offset.y + self.room.height >= len(self._lines)
        width = max(2, self.room.width)
        self._lines = [
            (piece, ink)
            for block, ink in self._blocks()
            for row in _terminal_lines(block)
            for piece in ([row] if 2 * len(row) <= width else chop_cells(row, width))
        ]
        self.set_extent(len(self._lines))
        if at_end:
            self.reveal(len(self._lines) - 1)

    def row(self, index: int) -> Text:
        return line(self._lines[index])

    def _blocks(self) -> list[tuple[str, str]]:
        trace = self._trace
        blocks = [
            ("".join(row.text for row in rows), "waiting" if stream == "stderr" else "plain")
            for stream, rows in itertools.groupby(trace.rows(schema.Output), key=lambda row: row.stream)
        ]
        if not blocks:
            running = self.progress.status == "running"
            none = f"The {self.progress.noun} has printed nothing yet." if running else "The trace holds no output."
            blocks.append((none, "muted"))
        for finding in sorted(trace.findings, key=lambda each: each.time_ps):
            places = "".join(f", {where}" for where in trace.finding_locations(finding))
            heading = f"\n✗ {finding.kind} ({finding.severity}) at {text.duration(finding.time_ps)}{places}"
            blocks += [(heading, "bad"), (finding.message, "plain")]
        if trace.error:
            blocks += [(f"\n✗ The run {'failed' if self.progress.status == 'failed' else 'was stopped'}", "bad")]
            blocks += [(trace.error, "plain")]
        elif sentence := ending(self.progress):
            blocks.append((f"\n{sentence}", "bad"))
        return blocks


def _terminal_lines(block: str) -> list[str]:
    """Of a line that was rewritten after a carriage return, only its last form."""
    rows = _COLOUR.sub("", block).removesuffix("\n").split("\n")
    return [text.printable(row.rstrip("\r").rpartition("\r")[2].expandtabs()) for row in rows]


class Output(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,o,q", "dismiss", show=False, priority=True)]

    def __init__(self, trace: Trace, progress: Progress) -> None:
        super().__init__()
        self._text = OutputLog(trace, progress)

    def compose(self) -> ComposeResult:
        yield self._text

    def show(self, frame: Frame) -> None:
        self._text.progress = frame.progress
        self._text.redraw()
