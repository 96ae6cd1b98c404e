"""The user's code as the trace embeds it, with the current line and the lines that greenlets are on."""

from collections import Counter
from functools import lru_cache

from rich.text import Text

from kprof.trace.reader import Trace
from kprof.tui.frame import Frame
from kprof.tui.lines import fit, line, region_path, wrapped
from kprof.tui.panes.pane import Pane
from kprof.tui.syntax import highlighted


class SourcePane(Pane):
    TITLE = "Source"

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._file = lru_cache(maxsize=8)(self._read_file)
        self._lines: list[Text] = []
        self._current = 0
        self._greenlets: Counter[int] = Counter()
        self._gutter = 0

    def draw(self, frame: Frame) -> None:
        where = frame.source
        self._lines, longest = self._file(where.file) if where else ([], 0)
        self._current = where.line if where else 0
        self._greenlets = Counter(
            g.source.line
            for g in frame.state.greenlets
            if where and g.source and g.source.file == where.file and g.state in ("running", "waiting")
        )
        # As wide whether or not there are greenlets, so that the code does not jump from step to step.
        chips, cubes, pes = self.trace.topology
        self._gutter = len(str(max(chips * cubes * pes, *self._greenlets.values(), 1))) + 1
        self.set_titles(str(where) if where else self.TITLE, region_path(frame.region))
        why = f"The trace holds no text for {where.file}." if where else "No line of the script is at work here."
        self.head = [] if self._lines else wrapped(why, self.room.width)
        self.set_extent(len(self._lines), self._margin(0).cell_len + longest if self._lines else 0)

    def follow(self, frame: Frame) -> None:
        self.reveal(self._current - 1, margin=self.room.height // 3)

    def row(self, index: int) -> Text:
        row = line(self._margin(index + 1), self._lines[index])
        if index + 1 == self._current:
            row = fit(row, self.scroll_offset.x + self.room.width)
            row.stylize_before("current")
        return row

    def _margin(self, number: int) -> Text:
        here, current = self._greenlets[number], number == self._current
        return line(
            (f"{f'{here}×' if here else '':>{self._gutter}} ", "waiting"),
            (f"{number:>{len(str(len(self._lines)))}}", "accent" if current else "faint"),
            (" ▶ " if current else "   ", "accent"),
        )

    def _read_file(self, path: str) -> tuple[list[Text], int]:
        source = self.trace.file_text(path)
        rows = highlighted(source) if source else []
        return rows, max((row.cell_len for row in rows), default=0)
