"""The user's code as the trace embeds it, with the current line and the lines that greenlets are on."""

from collections import Counter
from functools import lru_cache

from rich.text import Text

from kprof.trace.reader import Trace
from kprof.tui.frame import Frame
from kprof.tui.lines import fit, line, region_path, wrapped
from kprof.tui.panes.pane import Pane
from kprof.tui.syntax import highlighted

_ROOMY_COLUMNS = 60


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
        # All greenlets of a generated kernel are on the line that launched it, which needs no marks.
        tiled = {launch.id for launch in frame.state.launches if launch.compiled_id is None}
        self._greenlets = Counter(
            g.source.line
            for g in frame.state.greenlets
            if g.launch_id in tiled and g.state in ("running", "waiting")
            if where and g.source and g.source.file == where.file
        )
        # Wide enough for every PE, so that the code does not jump from step to step.
        chips, cubes, pes = self.trace.topology
        self._gutter = len(f"{max(chips * cubes * pes, *self._greenlets.values(), 1)}× ") if tiled else 0
        self.set_titles(str(where) if where else self.TITLE, region_path(frame.region))
        why = f"The trace holds no text for {where.file}." if where else "No line of the script is at work here."
        self.head = [] if self._lines else wrapped(why, self.room.width)
        self.set_extent(len(self._lines), self._margin(0).cell_len + longest if self._lines else 0)

    def follow(self, frame: Frame) -> None:
        if len(self._greenlets) > 1:
            # As many of the greenlets' lines as fit, and the current one in any case.
            for number in (min(self._greenlets), max(self._greenlets), self._current):
                self.reveal(number - 1)
        else:
            self.reveal(self._current - 1, margin=self.room.height // 3)

    def row(self, index: int) -> Text:
        row = line(self._margin(index + 1), self._lines[index][self._shared_indent() :])
        if index + 1 == self._current:
            row = fit(row, self.scroll_offset.x + self.room.width)
            row.stylize_before("current")
        return row

    def _shared_indent(self) -> int:
        """The indentation that all visible lines have, which a narrow pane cannot afford."""
        if self.room.width >= _ROOMY_COLUMNS:
            return 0
        top = self.scroll_offset.y
        visible = (row.plain for row in self._lines[top : top + self.room.height])
        return min((len(row) - len(row.lstrip(" ")) for row in visible if row.strip()), default=0)

    def _margin(self, number: int) -> Text:
        here, current = self._greenlets[number], number == self._current
        return line(
            ((f"{here}× " if here else "").rjust(self._gutter), "waiting"),
            (f"{number:>{len(str(len(self._lines)))}}", "accent" if current else "faint"),
            (" ▶ " if current else "   ", "accent"),
        )

    def _read_file(self, path: str) -> tuple[list[Text], int]:
        source = self.trace.file_text(path)
        rows = highlighted(source) if source else []
        return rows, max((row.cell_len for row in rows), default=0)
